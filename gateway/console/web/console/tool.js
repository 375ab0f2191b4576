// A tool call: one line that unfolds into its arguments and output.

import { el } from "./dom.js";
import { duration } from "./format.js";

/** @import { ToolResult } from "../client.js" */

const PREVIEW_CHARS = 160;
const MAIN_ARGUMENTS = ["command", "pattern", "query", "url", "file_path", "path"];
const FIRST_STRING = /^\{\s*"\w+":\s*("(?:[^"\\]|\\.){0,500}")/;
// ECMA-48: a control sequence, a string such as a title or a link, any other escape, and the bell.
// eslint-disable-next-line no-control-regex -- control characters are its subject
const TERMINAL_CODE = /\x1b(?:\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*|[ -/]*[0-~])?|\x07/g;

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
    const sections = [["Arguments", this.#arguments], ["Output", readable(this.#output)]].filter(([, text]) => text);
    this.#body.replaceChildren(...sections.flatMap(([title, text]) => [el("p", {}, title), el("pre", { tabIndex: 0 }, text)]));
  }
}

/** @param {string} json Not always whole: the agent cuts long arguments short. */
function describe(json) {
  const value = parse(json) ?? json;
  if (typeof value !== "object") return { preview: String(parse(FIRST_STRING.exec(value)?.[1] ?? "") ?? value), pretty: String(value) };
  const names = [...MAIN_ARGUMENTS, ...Object.keys(value).filter((name) => name !== "workdir")]; // which the agent adds
  const preview = names.map((name) => value[name]).find((argument) => typeof argument === "string");
  // Strings are shown unescaped, so that a script or a file's content can be read.
  const lines = Object.entries(value).map(([name, v]) => `${name}: ${typeof v === "string" ? v : JSON.stringify(v, null, 2)}`);
  return { preview: preview ?? "", pretty: lines.join("\n") };
}

/** @param {string} json */
function parse(json) {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

/**
 * Drops a terminal's colours and other codes, and keeps the last state of a line that was redrawn, such as a progress bar.
 * @param {string} output
 */
const readable = (output) => output.replace(TERMINAL_CODE, "").split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
