// Reads the text of one block: code spans, emphasis, links and line breaks. HTML stays text, and an image becomes a link to it.

import { emphasise, Run } from "./emphasis.js";
import { ANGLED, autolink, BARE, bareAddress, link } from "./links.js";
import { labelAt, targetAt } from "./targets.js";
import { decode, ESCAPE, matchAt, REFERENCE, runStart } from "./text.js";
import { branch, plainText } from "./tree.js";

/** @import { Definitions } from "./targets.js" */
/** @import { Tree } from "./tree.js" */

const MARKS = /\\?\n|`+|\*+|_+|~+|!?\[|\]/;
const TOKEN = new RegExp([ESCAPE, REFERENCE, MARKS, ANGLED, BARE].map(({ source }) => source).join("|"), "gu");
const BACKTICKS = /`+/g;

/** @param {string} text @param {Definitions} definitions */
export const parseInline = (text, definitions) => new Parser(text, definitions).parse();

class Parser {
  #text;
  #definitions;
  #at = 0;
  /** @type {(Tree | Run)[]} */ #pieces = [];
  /** @type {{piece: number, at: number, image: boolean}[]} Opening brackets that are not closed yet. */ #brackets = [];
  #lastLink = -1; // where it began: links do not nest, so no bracket before that begins one
  /** @type {Map<number, number> | undefined} Where the last run of each number of backticks is. */ #lastBackticks;

  /** @param {string} text @param {Definitions} definitions */
  constructor(text, definitions) {
    this.#text = text;
    this.#definitions = definitions;
  }

  parse() {
    const text = this.#text;
    for (let match; (match = matchAt(TOKEN, text, this.#at)); ) {
      const [token, start] = [match[0], match.index];
      this.#pieces.push(text.slice(this.#at, token === "\n" ? runStart(text, " ", start) : start));
      this.#at = start + token.length;
      this.#pieces.push(this.#read(token, start));
    }
    this.#pieces.push(text.slice(this.#at));
    return emphasise(this.#pieces);
  }

  /** @param {string} token @param {number} start */
  #read(token, start) {
    switch (token[0]) {
      case "\n":
        return this.#text.endsWith("  ", start) ? branch("br") : token;
      case "\\":
      case "&":
        return token === "\\\n" ? branch("br") : decode(token);
      case "`":
        return this.#code(token.length) ?? token;
      case "~":
        return token.length === 2 ? new Run(this.#text, start, this.#at) : token; // one alone means "about", or a home folder
      case "*":
      case "_":
        return new Run(this.#text, start, this.#at);
      case "!":
      case "[":
        this.#brackets.push({ piece: this.#pieces.length, at: this.#at - 1, image: token === "![" });
        return token;
      case "]":
        return this.#link() ?? token;
      case "<":
        return autolink(token.slice(1, -1));
      default: {
        const address = bareAddress(this.#text, start, token);
        if (!address) return token;
        this.#at = start + address.length;
        return autolink(address);
      }
    }
  }

  /** @param {number} length Of the opening run of backticks. */
  #code(length) {
    this.#lastBackticks ??= new Map(Array.from(this.#text.matchAll(/`+/g), (run) => [run[0].length, run.index]));
    if ((this.#lastBackticks.get(length) ?? -1) < this.#at) return undefined;
    let closer = matchAt(BACKTICKS, this.#text, this.#at);
    while (closer && closer[0].length !== length) closer = BACKTICKS.exec(this.#text);
    const code = this.#text.slice(this.#at, closer?.index).replaceAll("\n", " ");
    this.#at += code.length + length;
    const padded = code.startsWith(" ") && code.endsWith(" ") && /[^ ]/.test(code);
    return branch("code", {}, [padded ? code.slice(1, -1) : code]);
  }

  #link() {
    const bracket = this.#brackets.pop();
    if (!bracket || (!bracket.image && bracket.at < this.#lastLink)) return undefined;
    const target = targetAt(this.#text, this.#at) ?? this.#reference(bracket.at);
    if (!target) return undefined;
    this.#at = target.end;
    const label = emphasise(this.#pieces.splice(bracket.piece).slice(1));
    if (bracket.image) return link(target, [plainText(label)]);
    this.#lastLink = bracket.at;
    return link(target, label);
  }

  /**
   * Reads `[text][label]`, `[label][]` or `[label]`.
   * @param {number} start Of the first pair of brackets, which has just closed.
   */
  #reference(start) {
    const [first, second] = [labelAt(this.#text, start), labelAt(this.#text, this.#at)];
    const label = second || (first?.length === this.#at - start - 2 && first);
    const target = label && this.#definitions.use(label);
    return target ? { ...target, end: this.#at + (second === undefined ? 0 : second.length + 2) } : undefined;
  }
}
