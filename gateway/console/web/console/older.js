// Loads the turns above the first on the page, as the reader comes near the top.

import { messageOf } from "../client.js";
import { el, find } from "./dom.js";
import { keepPlace } from "./scroller.js";
import { Sheets } from "./sheets.js";
import { Transcript } from "./transcript.js";

/** @import { Client, Entry } from "../client.js" */
/** @import { Actions } from "./transcript.js" */

export const PAGE_TURNS = 20;

const button = find("button", "older");
const note = find("p", "oldest");

export class Older {
  #client;
  #shown;
  #actions;
  /** @type {HTMLElement | null} The first entry, when that was last looked at. */ #top = null;
  #loading = false;
  #nearTop = new IntersectionObserver((changes) => changes.at(-1)?.isIntersecting && this.#load(), {
    root: find("main", "scroller"),
    rootMargin: "100% 0px 0px",
  });

  /** @param {Client} client @param {{sheets: Sheets, transcript: Transcript}} shown @param {Actions} actions */
  constructor(client, shown, actions) {
    this.#client = client;
    this.#shown = shown;
    this.#actions = actions;
    button.onclick = () => this.#load();
    this.#offer(false);
  }

  /** Notices that the page has another first entry. */
  update() {
    const { first } = this.#shown.sheets;
    if (first !== this.#top) this.#offer(seqOf(first) > 1);
  }

  stop() {
    this.#offer(false);
    this.#top = null;
  }

  /** @param {boolean} more @param {string} [remark] */
  #offer(more, remark = "") {
    this.#top = this.#shown.sheets.first;
    button.hidden = !more;
    note.textContent = remark;
    this.#nearTop.disconnect();
    if (more && !remark) this.#nearTop.observe(button); // which also reports that it is near already
  }

  async #load() {
    const top = this.#top;
    if (!top || this.#loading) return;
    this.#loading = true;
    const page = await this.#client.history({ before: seqOf(top), limit: PAGE_TURNS, frames: true }).catch(messageOf);
    this.#loading = false;
    if (top !== this.#top) return this.#top && this.#offer(!button.hidden);
    if (typeof page === "string") return this.#offer(true, page);
    keepPlace(top, () => {
      this.#prepend(page.entries);
      this.#offer(Boolean(page.next), !page.next && seqOf(this.#shown.sheets.first) > 1 ? "Earlier turns are no longer kept." : "");
    });
  }

  /** @param {Entry[]} entries */
  #prepend(entries) {
    const sheets = new Sheets(el("div"));
    const transcript = new Transcript(sheets, this.#actions);
    for (const { id, seq = 0, text, at, frames } of entries) {
      sheets.begin(seq);
      for (const frame of frames ?? [{ type: "message", id, text, at }]) transcript.show(frame, { live: false, running: false });
    }
    this.#shown.transcript.dropOwed(entries.map(({ id }) => id));
    this.#shown.sheets.prepend(sheets);
  }
}

/** @param {HTMLElement | null} entry */
const seqOf = (entry) => Number(entry?.dataset.seq ?? 0);
