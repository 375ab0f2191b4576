// What the agent says in one turn. Each model round streams its own text, and the reply comes whole at the end.

import { Prose } from "./prose.js";

export class Rounds {
  #add;
  /** @type {Prose[]} */ #all = [];
  /** @type {Prose[]} Those that no assistant frame has confirmed. It may come rounds later, or never. */ #unconfirmed = [];
  /** @type {Prose | undefined} */ #current;

  /** @param {(node: HTMLElement) => void} add Puts a round on the page. */
  constructor(add) {
    this.#add = add;
  }

  get current() {
    if (!this.#current) {
      this.#all.push((this.#current = new Prose()));
      this.#unconfirmed.push(this.#current);
      this.#current.node.classList.add("reply");
      this.#add(this.#current.node);
    }
    return this.#current;
  }

  end() {
    this.#current?.paint();
    if (this.#current?.text.trim() === "") this.#unconfirmed.pop(); // a blank round gets no frame
    this.#current = undefined;
  }

  /** @param {string} text The whole of a round that went on to call tools. */
  confirm(text) {
    const round = (this.#unconfirmed[0] ?? this.current).set(text);
    this.#unconfirmed.shift();
    if (round === this.#current) this.#current = undefined;
  }

  /**
   * Shows the reply whole. It takes in the rounds before the last if those only published a file, and they then go.
   * @param {string} reply
   */
  finish(reply) {
    const last = this.current;
    let unsaid = reply.slice(0, Math.max(reply.lastIndexOf(last.text.trim()), 0)).trimEnd();
    for (const { text, node } of this.#all.slice(0, -1).reverse()) {
      if (!unsaid.endsWith(text.trim())) break;
      unsaid = unsaid.slice(0, unsaid.length - text.trim().length).trimEnd();
      node.remove();
    }
    return last.set(reply).node;
  }
}
