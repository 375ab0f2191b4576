// Holds a transcript's entries. They are grouped in sheets, so that the browser can skip those that are out of sight.

import { el } from "./dom.js";

const SHEET_ENTRIES = 50;
const MAX_SHEETS = 100; // a page may stay open for weeks

export class Sheets {
  /** @type {HTMLElement | null} The entry with which the oldest whole turn or message begins. */ first = null;

  #list;
  #seq = 0; // for the next entry
  #cut = false; // the top may be the middle of a turn

  /** @param {HTMLElement} list */
  constructor(list) {
    this.#list = list;
    this.clear();
  }

  /** @param {number} seq Of the turn or message that begins with the next entry. */
  begin(seq) {
    this.#seq = seq;
  }

  /** @template {HTMLElement} T @param {T} entry */
  add(entry) {
    let sheet = this.#list.lastElementChild;
    if (!sheet || sheet.childElementCount >= SHEET_ENTRIES) {
      if (this.#list.childElementCount >= MAX_SHEETS) {
        this.#list.firstElementChild?.remove();
        this.#cut = true;
        this.first &&= this.#list.querySelector("[data-seq]");
      }
      markFull(sheet);
      sheet = this.#list.appendChild(el("div", "sheet"));
    }
    if (this.#seq) {
      entry.dataset.seq = String(this.#seq);
      this.first ??= entry;
      this.#seq = 0;
    }
    return sheet.appendChild(entry);
  }

  /** @param {Sheets} older Whole turns, up to the first here. */
  prepend(older) {
    const { first } = this;
    if (this.#cut && first) {
      while (first.parentElement?.previousSibling) first.parentElement.previousSibling.remove();
      while (first.previousSibling) first.previousSibling.remove();
      this.#cut = false;
    }
    markFull(older.#list.lastElementChild);
    this.#list.prepend(...older.#list.children);
    this.first = older.first ?? first;
  }

  clear() {
    this.#list.replaceChildren();
    this.first = null;
  }
}

/**
 * Lets the browser skip a sheet, once it has laid it out. Until then it would guess its height, and jump on reaching it.
 * @param {Element | null} sheet
 */
const markFull = (sheet) => requestAnimationFrame(() => requestAnimationFrame(() => sheet?.classList.add("full")));
