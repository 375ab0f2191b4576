// Renders the Markdown that models commonly write as DOM nodes. HTML stays text, no image is
// loaded, and a link always shows its real address.

import { button, el, fragment } from "./dom.js";

/** @typedef {{kind: "code" | "heading" | "rule" | "quote" | "list" | "table" | "paragraph", lines: string[], start: number}} Block */

const MAX_DEPTH = 8;
const FENCE = /^ {0,3}(`{3,}(?=[^`]*$)|~{3,})/;
const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)]) /;
/** @type {[Block["kind"], RegExp][]} */
const OPENERS = [
  ["code", FENCE],
  ["heading", /^#{1,6} /],
  ["rule", /^(?:-{3,}|\*{3,}|_{3,})\s*$/],
  ["quote", /^>/],
  ["list", ITEM],
  ["table", /^\|/],
];
// No span can contain its own opening mark, which keeps matching linear.
const SPAN = new RegExp(
  [
    /`(?<code>[^`\n]+)`/,
    /\\(?<escaped>[*`|[\]#])/,
    /(?<![\w*])\*\*(?<strong>[^\s*][^*\n]*)\*\*/,
    /(?<![\w*])\*(?<em>[^\s*][^*\n]*)(?<![\s/])\*(?![\w*])/,
    /\[(?<label>[^[\]\n]+)\]\((?<target>https?:\/\/[^\s()]+)\)/,
    /(?<url>https?:\/\/[\w\-.~:/?#@!$&+,;=%]*[\w/=])/,
  ].map((span) => span.source).join("|"),
  "g",
);

/** @param {string} line */
const kindOf = (line) => OPENERS.find(([, opener]) => opener.test(line))?.[0] ?? "paragraph";

/**
 * Cuts lines into blocks. As text is added, only the last two blocks can change.
 * @param {string[]} lines
 */
export function split(lines) {
  /** @type {Block[]} */
  const blocks = [];
  for (let start = 0, end = 1; start < lines.length; start = end++) {
    if (!lines[start].trim()) continue;
    const kind = kindOf(lines[start]);
    while (end < lines.length && continues(kind, lines, start, end)) end++;
    blocks.push({ kind, lines: lines.slice(start, end), start });
  }
  return blocks;
}

/**
 * Whether line `at` belongs to the block that begins at `start`.
 * @param {Block["kind"]} kind @param {string[]} lines @param {number} start @param {number} at
 */
function continues(kind, lines, start, at) {
  const line = lines[at];
  if (kind === "heading" || kind === "rule") return false;
  if (kind === "code") return at === start + 1 || !closes(lines[start], lines[at - 1]);
  if (kind === "list") return !line.trim() || /^\s/.test(line) || (ITEM.test(line) && /^ *\d/.test(line) === /^ *\d/.test(lines[start]));
  return line.trim() !== "" && kindOf(line) === kind;
}

/** @param {string} opening @param {string} line */
const closes = (opening, line) => /^ {0,3}(?:`{3,}|~{3,})\s*$/.test(line) && line.includes(FENCE.exec(opening)?.[1] ?? "");

/**
 * @param {Block} block
 * @param {number} [depth]
 * @returns {HTMLElement}
 */
export function render({ kind, lines }, depth = 0) {
  const nested = (/** @type {string[]} */ inner) => fragment(split(inner).map((block) => render(block, depth + 1)));
  switch (depth < MAX_DEPTH ? kind : "paragraph") {
    case "code":
      return codeBlock(lines);
    case "heading":
      return el(/^##? /.test(lines[0]) ? "h3" : "h4", {}, inline(lines[0].replace(/^#+ /, "")));
    case "rule":
      return el("hr");
    case "quote":
      return el("blockquote", {}, nested(lines.map((line) => line.replace(/^> ?/, ""))));
    case "list": {
      const first = ITEM.exec(lines[0])?.[1];
      const items = fragment(listItems(lines).map((item) => el("li", {}, nested(item))));
      return first ? el("ol", { start: Number(first) }, items) : el("ul", {}, items);
    }
    case "table":
      return table(lines);
    default:
      return el("p", {}, inline(lines.join("\n")));
  }
}

/** @param {string[]} lines */
function codeBlock([opening, ...body]) {
  if (closes(opening, body.at(-1) ?? "")) body.pop();
  const code = body.join("\n");
  const copy = button("Copy", () => navigator.clipboard.writeText(code).then(() => (copy.textContent = "Copied")), "quiet");
  copy.hidden = !navigator.clipboard; // absent without TLS
  const caption = el("figcaption", {}, el("span", {}, opening.replace(FENCE, "")), copy);
  return el("figure", {}, caption, el("pre", { tabIndex: 0 }, el("code", {}, code)));
}

/**
 * Gives each item's lines without their marker and indentation.
 * @param {string[]} lines
 */
function listItems(lines) {
  /** @type {string[][]} */
  const items = [];
  const margin = lines[0].search(/\S/);
  let width = 0;
  for (const line of lines) {
    const indent = Math.max(line.search(/\S/), 0);
    const marker = indent <= margin + 1 && ITEM.exec(line);
    if (marker) {
      width = marker[0].length;
      items.push([]);
    }
    items.at(-1)?.push(line.slice(marker ? width : Math.min(indent, width)));
  }
  return items;
}

/** @param {string[]} lines */
function table(lines) {
  if (!/^[|:\s-]+$/.test(lines[1] ?? "")) return el("p", {}, inline(lines.join("\n")));
  const rows = lines.toSpliced(1, 1).map((line, row) => {
    const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
    return el("tr", {}, fragment(cells.map((cell) => el(row ? "td" : "th", {}, inline(cell.trim())))));
  });
  return el("div", { className: "table", tabIndex: 0 }, el("table", {}, fragment(rows)));
}

/**
 * @param {string} text
 * @returns {DocumentFragment}
 */
function inline(text) {
  const nodes = new DocumentFragment();
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.append(text.slice(end, match.index), span(match.groups ?? {}));
    end = match.index + match[0].length;
  }
  nodes.append(text.slice(end));
  return nodes;
}

/** @param {Record<string, string>} groups */
function span({ code, escaped, strong, em, label, target, url }) {
  if (code) return el("code", {}, code);
  if (strong) return el("strong", {}, inline(strong));
  if (em) return el("em", {}, inline(em));
  if (label) return label === target ? link(target) : fragment([inline(label), " (", link(target), ")"]);
  return url ? link(url) : escaped;
}

/** @param {string} href An http or https address. */
const link = (href) => el("a", { href, target: "_blank", rel: "noopener noreferrer" }, href);
