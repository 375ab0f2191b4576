// Where a link leads: the part in brackets after its text, or a definition elsewhere.

import { decode, matchAt, trim } from "./text.js";

/** @typedef {{address: string, title?: string}} Target */

const LABEL = /\[((?:[^\\[\]]|\\[^]){0,999})\]/y;
const BLANKS = /[ \t]*(?:\n[ \t]*)?/y;
const LINE_END = /[ \t]*(?:\n|$)/y;
const ANGLED = /<((?:[^\\<>\n]|\\.)*)>/y;
const TITLE = /"(?:[^\\"]|\\[^])*"|'(?:[^\\']|\\[^])*'|\((?:[^\\()]|\\[^])*\)/y;
// Without a limit, every "](" of a long run would be read to the run's end.
const MAX_PARENTHESES = 32;
// One long definition that is used often would make a page far larger than its source.
const MAX_REPEATED_CHARS = 1 << 20;

/** @param {string} text @param {number} at */
const skipBlanks = (text, at) => at + (matchAt(BLANKS, text, at)?.[0].length ?? 0);

/** @param {string} text @param {number} at */
export const labelAt = (text, at) => matchAt(LABEL, text, at)?.[1];

/** @param {string} text @param {number} at */
function addressAt(text, at) {
  if (text[at] === "<") {
    const angled = matchAt(ANGLED, text, at);
    return angled && { address: decode(angled[1]), end: at + angled[0].length };
  }
  let [end, depth] = [at, 0];
  for (; text[end] > " " && text[end] !== "\x7f" && depth <= MAX_PARENTHESES; end++) {
    if (text[end] === "\\" && text[end + 1] > " ") end++;
    else if (text[end] === "(") depth++;
    else if (text[end] === ")" && depth-- === 0) break;
  }
  return depth > 0 ? null : { address: decode(text.slice(at, end)), end };
}

/** @param {string} text @param {number} addressEnd */
function titleAfter(text, addressEnd) {
  const at = skipBlanks(text, addressEnd);
  const quoted = at > addressEnd ? matchAt(TITLE, text, at)?.[0] : undefined;
  return quoted ? { title: decode(quoted.slice(1, -1)), end: at + quoted.length } : null;
}

/**
 * Reads `(address "title")`.
 * @param {string} text @param {number} at
 */
export function targetAt(text, at) {
  const address = text[at] === "(" && addressAt(text, skipBlanks(text, at + 1));
  if (!address) return undefined;
  const target = { ...address, ...titleAfter(text, address.end) };
  const end = skipBlanks(text, target.end);
  return text[end] === ")" ? { ...target, end: end + 1 } : undefined;
}

/**
 * Reads `[label]: address "title"`, to the end of its last line.
 * @param {string} text @param {number} at
 */
function definitionAt(text, at) {
  const label = labelAt(text, at);
  if (!label || !trim(label) || text[at + label.length + 2] !== ":") return undefined;
  const addressStart = skipBlanks(text, at + label.length + 3);
  const address = addressAt(text, addressStart);
  if (!address || address.end === addressStart) return undefined;
  for (const target of [{ ...address, ...titleAfter(text, address.end) }, address]) {
    const ending = matchAt(LINE_END, text, target.end);
    if (ending) return { ...target, label, end: target.end + ending[0].length };
  }
  return undefined;
}

/** Going through both cases folds ẞ and ß to SS. */
const keyOf = (/** @type {string} */ label) => trim(label).replace(/[ \t\n]+/g, " ").toLowerCase().toUpperCase();

export class Definitions {
  /** @type {Map<string, Target>} */ #targets = new Map();
  #repeated = 0;

  get size() {
    return this.#targets.size;
  }

  /**
   * Learns the definitions that a paragraph begins with, and returns the rest of it.
   * @param {string} text
   */
  takeFrom(text) {
    let at = 0;
    for (let found; (found = definitionAt(text, at)); at = found.end) {
      if (!this.#targets.has(keyOf(found.label))) this.#targets.set(keyOf(found.label), found);
    }
    return text.slice(at);
  }

  /** @param {string} label */
  use(label) {
    const target = this.#targets.get(keyOf(label));
    if (target) this.#repeated += target.address.length + (target.title?.length ?? 0);
    return this.#repeated > MAX_REPEATED_CHARS ? undefined : target;
  }
}
