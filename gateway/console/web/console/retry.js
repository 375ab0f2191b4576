// The buttons that offer to send a message again.

import { button } from "./dom.js";

/** @import { Draft } from "./composer.js" */

/** @typedef {Draft & {partial?: boolean}} Sent A message, which is partial if this page lacks its files or the end of its text. */

const MAX_OFFERS = 5; // each holds its files in memory

export class Retries {
  #send;
  /** @type {Map<HTMLElement, string>} Each button, and the text that it sends. */ #offers = new Map();

  /** @param {(message: Sent) => void} send */
  constructor(send) {
    this.#send = send;
  }

  /** @param {Sent} message */
  offer(message) {
    const node = button("Retry", () => {
      if (!message.partial) this.#drop(node);
      this.#send(message);
    }, "retry");
    const [[oldest]] = this.#offers.set(node, message.text);
    if (this.#offers.size > MAX_OFFERS) this.#drop(oldest);
    return node;
  }

  /** @param {string} text One that has been sent again, from here or from elsewhere. */
  withdraw(text) {
    for (const [node, offered] of this.#offers) if (text && offered === text) this.#drop(node);
  }

  /** @param {HTMLElement} node */
  #drop(node) {
    this.#offers.delete(node);
    node.remove();
  }
}
