// Cuts Markdown into blocks, a line at a time, as CommonMark 0.31 and GFM's tables have it.

import { Line } from "./line.js";
import { columns } from "./table.js";
import { Definitions } from "./targets.js";
import { runStart, trim } from "./text.js";

/**
 * @typedef {object} Block
 * @property {"document" | "quote" | "list" | "item" | "paragraph" | "heading" | "rule" | "code" | "table"} kind
 * @property {number} first The number of its first line.
 * @property {number} last That of its last, not counting blank ones after it.
 * @property {Block[]} children
 * @property {string[]} lines A paragraph that held only definitions has none.
 * @property {string} marker A list's or item's first marker, a heading's # signs, or the fence of code that has one.
 * @property {number} indent The columns that belong to an item, or to the margin of code.
 * @property {string} [info] What follows an opening fence.
 * @property {(string | undefined)[]} [alignments]
 */

const CODE_INDENT = 4;
// Every line is held against every open quote and item. Markers below this depth stay text.
const MAX_DEPTH = 32;
const FENCE = /^(?:`{3,}(?!`)(?=[^`]*$)|~{3,})/;
const HEADING = /^#{1,6}(?=[ \t]|$)/;
const UNDERLINE = /^(?:=+|-+)[ \t]*$/;
const RULE = /^([-*_])[ \t]*\1[ \t]*\1(?:\1|[ \t])*$/;
const ITEM = /^(?:[-+*]|\d{1,9}[.)])(?=[ \t]|$)/;

/** @param {string[]} lines */
export function parseBlocks(lines) {
  const parser = new Parser();
  for (const line of lines) parser.read(new Line(line));
  parser.endLeaf();
  return { blocks: parser.document.children, definitions: parser.definitions };
}

/** @param {Block["kind"]} kind @param {number} first @param {Partial<Block>} [fields] @returns {Block} */
const newBlock = (kind, first, fields) => ({ kind, first, last: first, children: [], lines: [], marker: "", indent: 0, ...fields });

class Parser {
  document = newBlock("document", 0);
  definitions = new Definitions();
  #number = -1;
  #open = [this.document]; // the containers that the next line may continue, outermost first
  #depth = 0; // how many of them this line has continued or begun
  /** @type {Block | undefined} The paragraph, code or table that the next line may continue. */ #leaf;
  #mayHeadTable = false; // true of the last line of a paragraph

  /** @param {Line} line */
  read(line) {
    this.#number++;
    this.#depth = 1;
    while (this.#depth < this.#open.length && this.#continues(this.#open[this.#depth], line)) this.#depth++;
    const leaf = this.#reachedLeaf;
    if (leaf?.kind === "code" && this.#continueCode(leaf, line)) return;
    if (leaf?.kind === "paragraph" && line.indent < CODE_INDENT) {
      if (UNDERLINE.test(line.rest) ? this.#underline(leaf, line) : this.#beginTable(leaf, line)) return;
    }
    while (this.#beginContainer(line));
    if (!line.rest) this.#endUnreached();
    else if (!this.#beginLeaf(line)) this.#addText(line);
  }

  endLeaf() {
    const leaf = this.#leaf;
    if (leaf?.kind === "paragraph") leaf.lines = [trim(this.definitions.takeFrom(leaf.lines.join("\n")))].filter(Boolean);
    if (leaf?.kind === "code" && !leaf.marker) leaf.lines.length = leaf.last - leaf.first + 1;
    this.#leaf = undefined;
  }

  /** The open leaf, if this line has continued every container around it. */
  get #reachedLeaf() {
    return this.#depth === this.#open.length ? this.#leaf : undefined;
  }

  #endUnreached() {
    this.endLeaf();
    this.#open.length = this.#depth;
  }

  /** @param {Block["kind"]} kind @param {Partial<Block>} [fields] */
  #add(kind, fields) {
    this.#endUnreached();
    const block = newBlock(kind, this.#number, fields);
    let siblings = this.#open[this.#depth - 1].children;
    if (kind === "item") {
      const previous = siblings.at(-1);
      if (previous?.kind !== "list" || previous.marker.at(-1) !== block.marker.at(-1)) siblings.push(newBlock("list", this.#number, fields));
      siblings = siblings[siblings.length - 1].children;
    }
    siblings.push(block);
    return block;
  }

  /** @param {Block} leaf @param {string} [text] */
  #extend(leaf, text) {
    if (text !== undefined) leaf.lines.push(text);
    leaf.last = this.#number;
    for (const container of this.#open) container.last = this.#number;
  }

  /** @param {Block} container @param {Line} line */
  #continues(container, line) {
    if (container.kind === "quote") {
      if (!takeQuoteMarker(line)) return false;
    } else {
      if (line.rest ? line.indent < container.indent : container.children.length === 0) return false;
      line.takeIndent(container.indent);
      if (!line.rest) return true;
    }
    container.last = this.#number;
    return true;
  }

  /** @param {Line} line */
  #beginContainer(line) {
    if (this.#depth > MAX_DEPTH) return false;
    const kind = takeQuoteMarker(line) ? "quote" : "item";
    const fields = kind === "quote" ? {} : takeItemMarker(line, this.#reachedLeaf?.kind === "paragraph");
    if (fields) this.#depth = this.#open.push(this.#add(kind, fields));
    return Boolean(fields);
  }

  /** @param {Line} line */
  #beginLeaf(line) {
    const { rest, indent } = line;
    if (indent >= CODE_INDENT) {
      if (this.#leaf?.kind === "paragraph") return false;
      line.takeIndent(CODE_INDENT);
      return (this.#leaf = this.#add("code", { lines: [line.text], indent: CODE_INDENT }));
    }
    const fence = FENCE.exec(rest)?.[0];
    if (fence) return (this.#leaf = this.#add("code", { marker: fence, indent, info: trim(rest.slice(fence.length)) }));
    const signs = HEADING.exec(rest)?.[0];
    if (signs) return this.#add("heading", { marker: signs, lines: [withoutClosingSigns(rest.slice(signs.length))] });
    return RULE.test(rest) && this.#add("rule");
  }

  /**
   * A paragraph goes on even where the line lacks its containers' markers.
   * @param {Line} line
   */
  #addText(line) {
    const leaf = this.#leaf?.kind === "paragraph" || this.#reachedLeaf?.kind === "table" ? this.#leaf : undefined;
    this.#extend(leaf ?? (this.#leaf = this.#add("paragraph")), line.rest);
    this.#mayHeadTable = line.indent < CODE_INDENT && this.#depth === this.#open.length;
  }

  /** @param {Block} code @param {Line} line */
  #continueCode(code, line) {
    const { marker } = code;
    if (!marker && line.rest && line.indent < CODE_INDENT) return false;
    if (marker && line.indent < CODE_INDENT && line.rest.startsWith(marker) && runStart(trim(line.rest), marker[0]) === 0) {
      this.#extend(code);
      this.endLeaf();
      return true;
    }
    line.takeIndent(code.indent);
    if (marker || line.rest) this.#extend(code, line.text);
    else code.lines.push(line.text); // it belongs to the code only if more follows
    return true;
  }

  /** @param {Block} paragraph @param {Line} line */
  #underline(paragraph, { rest }) {
    this.endLeaf();
    if (paragraph.lines.length === 0) return false;
    this.#extend(Object.assign(paragraph, { kind: "heading", marker: rest[0] === "=" ? "#" : "##" }));
    return true;
  }

  /** @param {Block} paragraph @param {Line} line */
  #beginTable(paragraph, { rest }) {
    const alignments = this.#mayHeadTable && columns(paragraph.lines[paragraph.lines.length - 1], rest);
    if (!alignments) return false;
    const lines = paragraph.lines.splice(-1);
    if (--paragraph.last < paragraph.first) this.#open[this.#depth - 1].children.pop();
    this.#leaf = this.#add("table", { first: this.#number - 1, lines, alignments });
    return true;
  }
}

/** @param {Line} line */
function takeQuoteMarker(line) {
  if (line.indent >= CODE_INDENT || line.rest[0] !== ">") return false;
  line.takeMarker(1);
  line.takeIndent(1);
  return true;
}

/** @param {Line} line @param {boolean} inParagraph Only a bullet or a 1, with text after it, interrupts one. */
function takeItemMarker(line, inParagraph) {
  const { indent, rest } = line;
  const marker = indent < CODE_INDENT && ITEM.exec(rest)?.[0];
  if (!marker || RULE.test(rest)) return undefined;
  if (inParagraph && ((marker.length > 1 && parseInt(marker) !== 1) || trim(rest) === marker)) return undefined;
  line.takeMarker(marker.length);
  const gap = line.rest && line.indent <= CODE_INDENT ? line.indent : 1;
  line.takeIndent(gap);
  return { marker, indent: indent + marker.length + gap };
}

/** @param {string} heading */
function withoutClosingSigns(heading) {
  const signs = runStart(heading, "#", runStart(heading, " \t"));
  return trim(/[ \t]/.test(heading.charAt(signs - 1)) ? heading.slice(0, signs) : heading);
}
