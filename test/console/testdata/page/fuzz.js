// Properties of the console's Markdown, tried on seeded random texts. Each function returns its counterexamples.

import { Prose } from "../../../../gateway/console/web/console/prose.js";
import { differsFromOracle } from "./oracle.js";

const BLOCK_MARKS = ["\n", "\n", "\n", "\n\n", " ", "  ", "    ", "a", "b c", "- ", "* ", "1. ", "12) ", "# ", "> ", "---", "===", "```", "~~~ x"];
const INLINE_MARKS = ["a", "é", " ", " ", ".", "\n", "*", "*", "**", "_", "__", "`", "``", "[", "]", "](/u)", '](/u "t")', "\\", "&amp;", "a~~b", " ~~c", "d~~ "];
const TABLE_MARKS = ["\n", "\n", "\n|a|b|\n|-|:-:|\n", "\na|b\n--:|:--\n", "|", "|", "\\|", "a", " ", "*", "`a`", "\n# a\n"];
const HOSTILE_MARKS = [
  "\r", "\r\n", "\t", "\0", "\ud800", "\u202e", "![", "](", ")", "<", ">", "[r]", "\n[r]: ", "- [x] ", "&#", "&#106;", ";", ":", "@", "www.", "http://", "e.com",
  "](javascript:a)", "](<java\tscript:a>)", "](&#106;avascript:a)", "<data:text/html,a>", "](//e.com)", "<img src=a onerror=b>", "<script>", "مرحبا",
];
const EVERYTHING = [...BLOCK_MARKS, ...INLINE_MARKS, ...TABLE_MARKS, ...HOSTILE_MARKS];

/** @param {number} seed */
const randomFrom = (seed) => (/** @type {number} */ below) => (seed = (seed * 48271) % 2147483647) % below;

/** @param {string[]} marks @param {number} seed @param {number} count */
function texts(marks, seed, count) {
  const random = randomFrom(seed);
  return Array.from({ length: count }, () => Array.from({ length: 1 + random(30) }, () => marks[random(marks.length)]).join(""));
}

// Where markdown-it departs from the specifications.
const ORACLE_QUIRKS = [
  /`[^]*\n[ >]* [^]*`/, // it keeps a line's indentation inside a code span
  /[*_~]\]\(/, // it takes the end of a link's text for a blank
  /[-*.)] +(?:```|~~~)[^]*\n *\n/, // it makes a list loose for blank lines in code that was never closed
  /(?:[-*.)]) *\n[ >]*\n[ >]*\n/, // it ends a list at two blank lines after an empty item
  /[-*.)>] .*\n(?:.+\n)*[ >]* {4}[-*#>\d`~]/, // it lets indented code interrupt a paragraph in a quote or an item
];

/** @param {number} seed @param {number} count */
export const unlikeOracle = (seed, count) =>
  [BLOCK_MARKS, INLINE_MARKS, TABLE_MARKS].flatMap((marks) => texts(marks, seed, count)).map((text) => `${text}\n`)
    .filter((text) => !ORACLE_QUIRKS.some((quirk) => quirk.test(text))).flatMap(differsFromOracle);

/** @param {number} seed @param {number} count */
export function unlikeWhole(seed, count) {
  const random = randomFrom(seed);
  return [BLOCK_MARKS, EVERYTHING].flatMap((marks) => texts(marks, seed, count)).filter((text) => {
    const streamed = new Prose();
    for (let at = 0; at < text.length; streamed.paint()) streamed.append(text.slice(at, (at += 1 + random(4))));
    return !streamed.node.isEqualNode(new Prose().set(text).node);
  }).map((text) => JSON.stringify(text));
}

const TAGS = /^(?:p|h[1-6]|hr|br|em|strong|s|code|a|ul|ol|li|input|blockquote|figure|figcaption|span|button|pre|div|table|thead|tbody|tr|th|td)$/;
const ATTRIBUTES = /^(?:class|dir|href|title|target|rel|data-address|start|type|disabled|checked|tabindex)$/;

/** @param {Element} element */
function isSafe(element) {
  if (!TAGS.test(element.localName) || !element.getAttributeNames().every((name) => ATTRIBUTES.test(name))) return false;
  const href = element.getAttribute("href");
  return href === null || (/^(?:https?:\/\/|mailto:)[^\p{C}]*$/iu.test(href) && href.endsWith(element.getAttribute("data-address") ?? element.textContent));
}

/** @param {number} seed @param {number} count */
export const unsafe = (seed, count) =>
  [EVERYTHING, ["[", "[a", ...HOSTILE_MARKS]].flatMap((marks) => texts(marks, seed, count))
    .filter((text) => ![...new Prose().set(text).node.querySelectorAll("*")].every(isSafe)).map((text) => JSON.stringify(text));
