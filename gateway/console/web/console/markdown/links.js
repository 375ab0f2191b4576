// Makes links that are safe to follow, and finds addresses in plain text.

import { matchAt, runStart } from "./text.js";
import { branch, plainText } from "./tree.js";

/** @import { Target } from "./targets.js" */
/** @import { Tree } from "./tree.js" */

const SAFE = /^(?:https?:\/\/|mailto:)/i;
const INVISIBLE = /[\p{C}\p{Z}]/gu;

// Beside blanks and Markdown's own marks, an address ends at a change of direction and at the punctuation of scripts without spaces.
const PART = /[^\s<>"`\\[\]\p{Cc}\p{Bidi_Control}“”«»…—、。，；：！？（）「」『』【】《》،؛؟]*/u.source;
const WEB = new RegExp(`${PART}(?:\\[${PART}\\]${PART})*`, "uy");
const MAILBOX = /[a-zA-Z\d][\w.+-]{0,63}@[a-zA-Z\d-]+(?:\.[a-zA-Z\d-]+)+(?<!-)(?![a-zA-Z\d-])/u.source;

/** Matches the start of a web address, or a whole mail address. */
export const BARE = new RegExp(`(?<![a-zA-Z\\d])(?:(?:[hH][tT]{2}[pP][sS]?://|(?<![./@-])www\\.)(?=[\\p{L}\\p{N}[])|(?<![.+/:-])(?:mailto:)?${MAILBOX})`, "u");
/** Matches an address in angle brackets. */
export const ANGLED = /<(?:[a-zA-Z][a-zA-Z\d+.-]{1,31}:[^\p{Cc} <>]*|[\w.!#$%&'*+/=?^`{|}~-]+@[a-zA-Z\d](?:[a-zA-Z\d-]{0,61}[a-zA-Z\d])?(?:\.[a-zA-Z\d](?:[a-zA-Z\d-]{0,61}[a-zA-Z\d])?)*)>/u;

/**
 * Only a web or mail address can be followed. The style sheet shows `data-address` after the label, so that no label hides where it leads.
 * @param {Target} target @param {Tree[]} label
 */
export function link({ address, title }, label) {
  const visible = address.toWellFormed().replace(INVISIBLE, encodeURIComponent);
  const text = plainText(label);
  const showsItself = ["", "http://", "mailto:"].some((scheme) => visible === scheme + text);
  const href = SAFE.test(address) ? visible : undefined;
  const attributes = { href, title, target: "_blank", rel: "noopener noreferrer", "data-address": showsItself ? undefined : visible };
  return branch("a", attributes, withoutLinks(label));
}

/** @param {Tree[]} trees @returns {Tree[]} */
const withoutLinks = (trees) =>
  trees.flatMap((tree) => (typeof tree === "string" ? tree : tree.tag === "a" ? tree.children : branch(tree.tag, tree.attributes, withoutLinks(tree.children))));

/** @param {string} text An address that is its own label. */
export function autolink(text) {
  const scheme = /^[a-z][a-z\d+.-]*:/i.test(text) && !text.startsWith("www.") ? "" : /^[^/]*@/.test(text) ? "mailto:" : "http://";
  return link({ address: scheme + text }, [text]);
}

/**
 * The whole of an address in plain text, without the punctuation of the sentence around it.
 * @param {string} text @param {number} at @param {string} start What BARE matched there.
 */
export function bareAddress(text, at, start) {
  if (start.includes("@")) return start;
  const address = matchAt(WEB, text, at)?.[0] ?? start;
  let unopened = address.split(")").length - address.split("(").length;
  let end = address.length;
  for (;;) {
    end = runStart(address, "?!.,:*_~'", end);
    if (address[end - 1] === ")" && unopened-- > 0) end--;
    else if (address[end - 1] === ";") end -= /(?:&[a-z\d]+)?;$/i.exec(address.slice(Math.max(end - 33, 0), end))?.[0].length ?? 1;
    else return end > start.length ? address.slice(0, end) : undefined;
  }
}
