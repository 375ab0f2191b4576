// A tool call: one line that unfolds into its arguments and output.

import { el } from "./dom.js";
import { duration } from "./format.js";

/** @import { ToolResult } from "../client.js" */

const PREVIEW_CHARS = 160;

export class Tool {
  node;
  name;
  #outcome = el("span", "outcome", "running");
  #body = el("div", "body");
  #arguments;
  #output = "";

  /** @param {{name: string, arguments?: string, synthetic?: boolean}} call */
  constructor({ name, arguments: json = "", synthetic }) {
    const { preview, pretty } = describe(json);
    this.name = name;
    this.#arguments = pretty;
    const summary = el("summary", {}, el("span", "name", name), el("span", "preview", preview.slice(0, PREVIEW_CHARS)), this.#outcome);
    this.node = el("details", { className: "tool running", ontoggle: () => this.#fill() }, summary, this.#body);
    this.node.classList.toggle("nested", Boolean(synthetic));
  }

  /** @param {string} content */
  progress(content) {
    this.#output = content;
    this.#fill();
  }

  /** @param {ToolResult} [result] Missing if the turn ended first. */
  finish(result) {
    this.node.classList.replace("running", !result ? "unfinished" : result.isError ? "failed" : "done");
    this.#outcome.textContent = result ? `${result.isError ? "failed · " : ""}${duration(result.durationMs ?? 0)}` : "unfinished";
    if (result) this.progress(result.content);
  }

  // Most calls are never unfolded, so their text is laid out only on demand.
  #fill() {
    if (!this.node.open) return;
    const sections = [["Arguments", this.#arguments], ["Output", this.#output]].filter(([, text]) => text);
    this.#body.replaceChildren(...sections.flatMap(([title, text]) => [el("p", {}, title), el("pre", { tabIndex: 0 }, text)]));
  }
}

/**
 * The preview is the first string argument, which is usually the command, path or query.
 * @param {string} json Not always whole: the agent cuts long arguments short.
 */
function describe(json) {
  try {
    const value = JSON.parse(json);
    if (typeof value === "string") return { preview: value, pretty: value };
    const preview = Object.values(value).find((argument) => typeof argument === "string");
    // Strings are shown unescaped, so that a script or a file's content can be read.
    const lines = Object.entries(value).map(([name, v]) => `${name}: ${typeof v === "string" ? v : JSON.stringify(v, null, 2)}`);
    return { preview: preview ?? "", pretty: lines.join("\n") };
  } catch {
    return { preview: json, pretty: json };
  }
}
