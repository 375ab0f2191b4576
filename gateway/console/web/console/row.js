// One conversation in the list.

import { addressOf } from "./address.js";
import { direction } from "./direction.js";
import { button, el } from "./dom.js";
import { age, moment } from "./format.js";

/** @import { Summary } from "../client.js" */

export class Row {
  node;
  #link;
  #edit;
  #title = el("span", "title");
  #state = el("span", "state");
  #owner = el("span", "owner");
  #age = el("time");
  #named = ""; // the title, if it has one

  /** @param {string} id @param {{open: () => void, edit: (title: string) => void}} actions */
  constructor(id, actions) {
    this.#link = el("a", { href: addressOf(id) }, this.#title, el("span", "facts", this.#age, this.#state, this.#owner));
    this.#link.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return; // for another tab
      event.preventDefault();
      actions.open();
    };
    this.#edit = button("⋯", () => actions.edit(this.#named), "quiet");
    this.node = el("li", {}, this.#link, this.#edit);
  }

  /** @param {boolean} current */
  set current(current) {
    this.#link.ariaCurrent = current ? "page" : null;
  }

  /** @param {Summary} summary @param {{unread: boolean, withOwner: boolean}} options */
  show({ title, owner, updated_at, running, asking }, { unread, withOwner }) {
    const [name, updated] = [(this.#named = title) || "Untitled", new Date(updated_at)];
    const state = asking ? "Asking" : running ? "Running" : unread ? "Unread" : "";
    this.node.className = state.toLowerCase();
    Object.assign(this.#title, { title: name, dir: direction([name]) });
    Object.assign(this.#age, { dateTime: updated_at, title: moment(updated) });
    this.#edit.ariaLabel = `Rename or delete ${name}`;
    write(this.#title, name);
    write(this.#state, state);
    write(this.#owner, (withOwner && owner) || "");
    write(this.#age, age(updated));
  }
}

/** Leaves a text that is right already, as a new text node loses a click that began on the old one. */
const write = (/** @type {Node} */ node, /** @type {string} */ text) => node.textContent === text || (node.textContent = text);
