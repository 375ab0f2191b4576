// Says which elements each block is shown as.

import { direction } from "../direction.js";
import { parseInline } from "./inline.js";
import { cells } from "./table.js";
import { decode } from "./text.js";
import { branch } from "./tree.js";

/** @import { Block } from "./blocks.js" */
/** @import { Definitions } from "./targets.js" */
/** @import { Branch, Tree } from "./tree.js" */

const TASK = /^\[([ xX])\] (?=[ \t]*\S)/;

/**
 * @param {Block[]} blocks @param {Definitions} definitions
 * @returns {Branch[]}
 */
export function render(blocks, definitions) {
  return blocks.flatMap((block) => {
    const { kind, lines, marker, children } = block;
    switch (kind) {
      case "paragraph":
        return lines.map((text) => written("p", {}, parseInline(text, definitions)));
      case "heading":
        return written(`h${marker.length}`, {}, parseInline(lines[0], definitions));
      case "rule":
        return branch("hr");
      case "code":
        return code(block);
      case "table":
        return table(block, definitions);
      case "list":
        return list(block, definitions);
      default:
        return written("blockquote", {}, render(children, definitions));
    }
  });
}

/**
 * A branch that is laid out in the direction of its words.
 * @param {string} tag @param {Branch["attributes"]} attributes @param {Tree[]} content
 */
const written = (tag, attributes, content) => branch(tag, { ...attributes, dir: direction(words(content)) }, content);

/**
 * Code and addresses are in Latin letters whatever the language.
 * @param {Tree[]} trees
 * @returns {Generator<string>}
 */
function* words(trees) {
  for (const tree of trees) {
    if (typeof tree === "string") yield tree;
    else if (!["code", "figure", "a"].includes(tree.tag)) yield* words(tree.children);
  }
}

/** @param {Block} block */
function code({ lines, info = "" }) {
  const caption = [branch("span", {}, [decode(info).split(/\s/, 1)[0]]), branch("button", { type: "button", class: "quiet copy" }, ["Copy"])];
  const text = branch("code", {}, [lines.map((line) => `${line}\n`).join("")]);
  return branch("figure", { dir: "ltr" }, [branch("figcaption", {}, caption), branch("pre", { tabindex: "0" }, [text])]);
}

/** @param {Block} block @param {Definitions} definitions */
function table({ lines, alignments = [] }, definitions) {
  const [head, ...body] = lines.map((line, row) => {
    const texts = cells(line).slice(0, alignments.length);
    return branch("tr", {}, texts.map((text, i) => branch(row ? "td" : "th", { class: alignments[i] }, parseInline(text, definitions))));
  });
  const parts = [branch("thead", {}, [head]), body.length ? branch("tbody", {}, body) : ""];
  return written("div", { class: "table", tabindex: "0" }, [branch("table", {}, parts)]);
}

/**
 * A tight list has paragraphs too, so that its elements stay in place when a blank line arrives and makes it loose.
 * @param {Block} block @param {Definitions} definitions
 */
function list({ marker, children }, definitions) {
  const loose = spaced(children) || children.some((item) => spaced(item.children));
  const start = marker.length > 1 ? String(parseInt(marker)) : undefined;
  return written(start ? "ol" : "ul", { start, class: loose ? "loose" : undefined }, children.map((item) => listItem(item, definitions)));
}

/** @param {Block[]} blocks */
const spaced = (blocks) => blocks.some((block, i) => i > 0 && block.first > lastLine(blocks[i - 1]) + 1);

/** @param {Block} block */
const lastLine = ({ kind, children, last }) => (kind === "list" ? children[children.length - 1].last : last);

/** @param {Block} item @param {Definitions} definitions */
function listItem({ children }, definitions) {
  const task = children[0]?.kind === "paragraph" && TASK.exec(children[0].lines[0] ?? "");
  if (!task) return branch("li", {}, render(children, definitions));
  const box = branch("input", { type: "checkbox", disabled: "", checked: task[1] === " " ? undefined : "" });
  const label = written("p", {}, [box, ...parseInline(task.input.slice(task[0].length), definitions)]);
  return branch("li", { class: "task" }, [label, ...render(children.slice(1), definitions)]);
}
