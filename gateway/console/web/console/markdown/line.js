// A line from which markers and indentation are taken. A tab reaches to the next fourth column, and may be taken in part.

const TAB_STOP = 4;

export class Line {
  /** The text after the indentation. */ rest;
  #blanks = ""; // the indentation, as it was written
  #blanksColumn = 0; // where it begins
  #column = 0; // how far the line has been taken
  #restColumn = 0;

  /** @param {string} text */
  constructor(text) {
    this.rest = text;
    this.takeMarker(0);
  }

  /** The columns of indentation that are left. */
  get indent() {
    return this.#restColumn - this.#column;
  }

  /** All that is left. What remains of a tab that was taken in part becomes spaces. */
  get text() {
    let [column, taken] = [this.#blanksColumn, 0];
    while (column < this.#column) column = advance(column, this.#blanks[taken++]);
    return " ".repeat(column - this.#column) + this.#blanks.slice(taken) + this.rest;
  }

  /** @param {number} columns At most this many. */
  takeIndent(columns) {
    this.#column += Math.min(columns, this.indent);
  }

  /** @param {number} length The characters to take, after all of the indentation. */
  takeMarker(length) {
    let end = length;
    this.#column = this.#blanksColumn = this.#restColumn += length;
    while (this.rest[end] === " " || this.rest[end] === "\t") this.#restColumn = advance(this.#restColumn, this.rest[end++]);
    this.#blanks = this.rest.slice(length, end);
    this.rest = this.rest.slice(end);
  }
}

/** @param {number} column @param {string} blank */
const advance = (column, blank) => column + (blank === "\t" ? TAB_STOP - (column % TAB_STOP) : 1);
