// The list of conversations: beside the chat, or in a drawer where there is no room for that.

import { messageOf } from "../client.js";
import { find } from "./dom.js";
import { edit } from "./edit.js";
import { Row } from "./row.js";
import { stored } from "./storage.js";

/** @import { Api, Summary } from "../client.js" */

const PAGE = 50;
const LARGEST_PAGE = 1000;
const POLL_MS = 5000; // nothing tells a page of the conversations that it has not opened
const SOON_MS = 150;
const REMEMBERED_READ = 500;

const nav = find("nav", "conversations");
const rows = find("ul", "rows");
const more = find("button", "more");
const note = find("p", "list-note");
const drawer = find("dialog", "drawer");

// A reply to someone else stays owed to them however often it is read here, so the browser notes what it has shown.
const read = stored("localStorage", "read", /** @type {[id: string, updated: string][]} */ ([]));

export class List {
  #api;
  #actions;
  #current = "";
  #withOwners = false;
  #wanted = 0; // how many to show; none while stopped
  #requests = 0;
  #answered = 0; // an earlier request's answer is of no more use
  /** @type {Map<string, Row>} */ #rows = new Map();
  /** @type {ReturnType<typeof setTimeout> | undefined} */ #soon;

  /** @param {Api} api @param {{open: (id: string) => void, deleted: (id: string) => void}} actions */
  constructor(api, actions) {
    this.#api = api;
    this.#actions = actions;
    more.onclick = () => {
      this.#wanted += PAGE;
      this.#refresh();
    };
    setInterval(() => this.refreshSoon(), POLL_MS);
    document.addEventListener("visibilitychange", () => this.refreshSoon());
    find("button", "menu").onclick = () => {
      drawer.append(nav);
      drawer.showModal();
    };
    drawer.onclick = ({ target }) => target === drawer && drawer.close(); // on its backdrop
    drawer.onclose = () => drawer.open || drawer.before(nav); // the event may come after it has been opened again
    find("button", "close-drawer").onclick = () => drawer.close();
  }

  /** @param {string} current The open conversation. @param {boolean} withOwners */
  show(current, withOwners) {
    [this.#current, this.#withOwners] = [current, withOwners];
    this.#wanted ||= PAGE;
    for (const [id, row] of this.#rows) row.current = id === current;
    this.refreshSoon();
  }

  stop() {
    this.#wanted = 0;
    this.#answered = ++this.#requests;
    this.#render([]);
    more.hidden = true;
    note.textContent = "";
    drawer.close();
  }

  refreshSoon() {
    if (!this.#wanted || document.hidden || this.#soon) return;
    this.#soon = setTimeout(() => {
      this.#soon = undefined;
      this.#refresh();
    }, SOON_MS);
  }

  /** The id of a conversation that nobody has used and no other tab has open, or else nothing. */
  async findEmpty() {
    const { conversations } = await this.#api.conversations().catch(() => ({ conversations: [] }));
    const empty = (/** @type {Summary} */ c) => !c.title && c.updated_at === c.created_at && (c.sockets === 0 || c.id === this.#current);
    return conversations.find(empty)?.id ?? "";
  }

  forgetRead() {
    read.write([]);
  }

  async #refresh() {
    if (!this.#wanted) return;
    const request = ++this.#requests;
    try {
      /** @type {Summary[]} */
      const all = [];
      let cursor;
      do {
        const page = await this.#api.conversations({ limit: Math.min(this.#wanted - all.length, LARGEST_PAGE), cursor });
        if (request < this.#answered) return;
        all.push(...page.conversations);
        cursor = page.next;
      } while (cursor && all.length < this.#wanted);
      this.#answered = request;
      this.#render(all);
      more.hidden = !cursor;
      note.textContent = all.length > 0 ? "" : "Conversations will be listed here.";
      note.title = "";
    } catch (error) {
      if (request >= this.#answered) Object.assign(note, { textContent: "The list cannot be updated just now.", title: messageOf(error) });
    }
  }

  /** @param {Summary[]} all Rows that stay are kept, and with them the focus and a click that is under way. */
  #render(all) {
    const open = all.find(({ id }) => id === this.#current);
    const seen = new Map(read.read());
    if (open?.owed && !document.hidden && seen.get(open.id) !== open.updated_at) {
      seen.delete(open.id);
      read.write([...seen.set(open.id, open.updated_at)].slice(-REMEMBERED_READ));
    }
    const before = this.#rows;
    this.#rows = new Map(all.map(({ id }) => [id, before.get(id) ?? this.#newRow(id)]));
    for (const [id, { node }] of before) if (!this.#rows.has(id)) node.remove();
    const focused = document.activeElement;
    let place = rows.firstChild;
    for (const summary of all) {
      const row = /** @type {Row} */ (this.#rows.get(summary.id));
      row.show(summary, { unread: summary !== open && summary.owed > 0 && seen.get(summary.id) !== summary.updated_at, withOwner: this.#withOwners });
      row.current = summary === open;
      if (row.node === place) place = place.nextSibling;
      else rows.insertBefore(row.node, place);
    }
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus();
  }

  /** @param {string} id */
  #newRow(id) {
    return new Row(id, {
      open: () => {
        drawer.close();
        this.#actions.open(id);
      },
      edit: (title) =>
        edit(title, {
          rename: (wanted) => this.#api.rename(id, wanted).then(() => this.#refresh()),
          delete: async () => {
            await this.#api.delete(id);
            await this.#refresh();
            this.#actions.deleted(id);
          },
        }),
    });
  }
}
