// Markdown that grows token by token, without redrawing what is finished.

import { el, fragment } from "./dom.js";
import { render, split } from "./markdown.js";

const PAINT_INTERVAL_MS = 30;
// A long unfinished block costs more to redraw, so it is redrawn less often.
const CHARS_PER_EXTRA_MS = 500;

export class Prose {
  node = el("div", "prose");
  text = "";
  #tail = ""; // the source of the blocks that may still change
  /** @type {{source: string, node: HTMLElement}[]} Those blocks as they were last drawn. */ #drawn = [];
  /** @type {ReturnType<typeof setTimeout> | undefined} */ #timer;

  /** @param {string} text */
  append(text) {
    this.text += text;
    this.#tail += text;
    this.#timer ??= setTimeout(() => this.paint(), PAINT_INTERVAL_MS + this.#tail.length / CHARS_PER_EXTRA_MS);
  }

  /**
   * Shows `text` at once, in place of what there is.
   * @param {string} text
   */
  set(text) {
    if (text !== this.text) {
      this.text = this.#tail = text;
      this.#drawn = [];
      this.node.replaceChildren();
    }
    this.paint();
    return this;
  }

  paint() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const lines = this.#tail.split(/\r?\n/);
    const blocks = split(lines);
    const sources = blocks.map((block) => block.lines.join("\n"));
    // Blocks that did not change keep their nodes, and with them the reader's selection.
    const changed = this.#drawn.findIndex(({ source }, i) => source !== sources[i]);
    if (changed >= 0) for (const { node } of this.#drawn.splice(changed)) node.remove();
    const kept = this.#drawn.length;
    const added = blocks.slice(kept).map((block, i) => ({ source: sources[kept + i], node: render(block) }));
    this.node.append(fragment(added.map(({ node }) => node)));
    this.#drawn = this.#drawn.concat(added).slice(-2);
    this.#tail = lines.slice(blocks.at(-2)?.start ?? 0).join("\n");
  }
}
