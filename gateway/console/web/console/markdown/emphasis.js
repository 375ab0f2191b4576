// Pairs runs of *, _ and ~~ into emphasis and strike-through.

import { branch } from "./tree.js";

/** @import { Tree } from "./tree.js" */

const isSpace = (/** @type {string} */ character) => /^[\p{Zs}\t\n\f\r]?$/u.test(character);
const isPunctuation = (/** @type {string} */ character) => /[\p{P}\p{S}]/u.test(character);

/** Whether a run clings to the character on one side, given that on the other. */
const clings = (/** @type {string} */ to, /** @type {string} */ other) => !isSpace(to) && (!isPunctuation(to) || isSpace(other) || isPunctuation(other));

export class Run {
  /** @param {string} text @param {number} start @param {number} end */
  constructor(text, start, end) {
    const before = [...text.slice(Math.max(start - 2, 0), start)].at(-1) ?? "";
    const after = [...text.slice(end, end + 2)][0] ?? "";
    const [left, right] = [clings(after, before), clings(before, after)];
    this.mark = text[start];
    this.length = this.unused = end - start;
    // An underscore inside a word is part of it.
    this.opens = left && (this.mark !== "_" || !right || isPunctuation(before));
    this.closes = right && (this.mark !== "_" || !left || isPunctuation(after));
  }

  get text() {
    return this.mark.repeat(this.unused);
  }

  /**
   * CommonMark's rule of three keeps the inner marks of `*a**b**c*` together.
   * @param {Run} opener
   */
  pairsWith(opener) {
    const ambiguous = opener.closes || this.opens;
    return opener.mark === this.mark && !(ambiguous && (opener.length + this.length) % 3 === 0 && this.length % 3 !== 0);
  }
}

/** @param {Tree | Run} piece */
const settled = (piece) => (piece instanceof Run ? piece.text : piece);

/** @param {(Tree | Run)[]} pieces */
export function emphasise(pieces) {
  /** @type {(Tree | Run)[]} */
  const done = [];
  /** @type {{run: Run, at: number, order: number}[]} Runs in `done` that may still open. */
  const openers = [];
  /** @type {Map<string, number>} For each kind of closer, where one last found no opener, so that none searches there again. */
  const searched = new Map();

  /** @param {Run} closer @param {number} order */
  function close(closer, order) {
    const kind = `${closer.mark}${closer.opens}${closer.length % 3}`;
    const floor = searched.get(kind) ?? 0;
    for (let i = openers.length - 1; i >= 0 && openers[i].order >= floor; i--) {
      const { run, at } = openers[i];
      if (!closer.pairsWith(run)) continue;
      const used = Math.min(run.unused, closer.unused, 2);
      run.unused -= used;
      closer.unused -= used;
      done.push(branch(run.mark === "~" ? "s" : used === 2 ? "strong" : "em", {}, done.splice(at + 1).map(settled)));
      i = openers.length = run.unused ? i + 1 : i;
      if (!closer.unused) return;
    }
    searched.set(kind, order);
  }

  for (const [order, piece] of pieces.entries()) {
    if (piece instanceof Run && piece.closes) close(piece, order);
    if (piece instanceof Run && piece.opens && piece.unused) openers.push({ run: piece, at: done.length, order });
    done.push(piece);
  }
  return done.map(settled);
}
