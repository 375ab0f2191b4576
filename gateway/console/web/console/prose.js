// Markdown that grows token by token, without reading again what is finished.

import { copy } from "./copy.js";
import { el } from "./dom.js";
import { parseBlocks } from "./markdown/blocks.js";
import { patch } from "./markdown/patch.js";
import { render } from "./markdown/render.js";

/** @import { Branch } from "./markdown/tree.js" */

const PAINT_INTERVAL_MS = 30;
// A longer unfinished block is painted less often, which keeps the work for a whole stream linear.
const CHARS_PER_EXTRA_MS = 500;
// The last line, while it is cut short, may seem to end one block and begin another.
const UNFINISHED_BLOCKS = 2;

export class Prose {
  node = el("div", { className: "prose", onclick: copyCode });
  text = "";
  #tail = ""; // the source of the blocks that may still change
  #defines = false; // a definition can make a link anywhere, so nothing is finished once one has been seen
  /** @type {Branch[]} What the page shows of the blocks before those, */ #finished = [];
  /** @type {Branch[]} and of those. */ #unfinished = [];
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
      this.text = text;
      this.#startOver();
    }
    this.paint();
    return this;
  }

  paint() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const lines = this.#tail.replaceAll("\0", "\ufffd").split(/\r\n?|\n/);
    const { blocks, definitions } = parseBlocks(lines.at(-1) ? lines : lines.slice(0, -1));
    this.#defines ||= definitions.size > 0;
    if (this.#defines && this.#finished.length > 0) {
      this.#startOver();
      this.paint();
      return;
    }
    const trees = render(blocks, definitions);
    patch(this.node, this.#firstUnfinished(), this.#unfinished, trees);
    const finished = this.#defines ? 0 : Math.max(blocks.length - UNFINISHED_BLOCKS, 0);
    for (const tree of trees.splice(0, finished)) this.#finished.push(tree);
    this.#unfinished = trees;
    // A last CR is kept as it is, since its LF may follow.
    if (finished) this.#tail = lines.slice(blocks[finished].first).join(this.#tail.endsWith("\r") ? "\r" : "\n");
  }

  #startOver() {
    this.#tail = this.text;
    this.#unfinished = [...this.#finished.splice(0), ...this.#unfinished];
  }

  #firstUnfinished() {
    /** @type {ChildNode | null} */
    let node = null;
    for (let i = 0; i < this.#unfinished.length; i++) node = node ? node.previousSibling : this.node.lastChild;
    return node;
  }
}

/**
 * The last newline is left out, or a shell would run the code as it is pasted.
 * @param {Event} event
 */
function copyCode({ target }) {
  if (target instanceof HTMLButtonElement) copy(target, target.closest("figure")?.querySelector("code")?.textContent.slice(0, -1) ?? "");
}
