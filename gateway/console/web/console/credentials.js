// Holds the token in memory and swaps it for tickets. Only tickets go into sessionStorage: one for
// each conversation of this tab, and a few spares so that a new conversation needs no token after a reload.

import { refusal, request } from "../client.js";
import { stored } from "./storage.js";

/** @import { Hello } from "../client.js" */

/** @typedef {{ticket: string, conversation_id: string, expires_at: string}} Ticket */

// Nothing can renew a ticket after a reload, so it lasts a working day.
const TICKET_TTL = "12h";
const SPARES = 4;
const MINT_TIMEOUT_MS = 15_000;
const REMEMBERED_SPENT = 100;

const tickets = stored("sessionStorage", "tickets", /** @type {Ticket[][]} */ ([[], []]));
// A duplicated tab gets a copy of the spares, so the tabs share the ids of those that are spent.
const spent = stored("localStorage", "spent", /** @type {string[]} */ ([]));

class Refused extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Credentials {
  #token = "";
  #given = ""; // a ticket from elsewhere, until the gateway has said what it opens
  /** @type {Ticket[]} */ #used = [];
  /** @type {Ticket[]} */ #spares = [];

  constructor() {
    [this.#used, this.#spares] = tickets.read();
  }

  /**
   * Takes a token or a ticket, and says which it was. Throws if it is neither.
   * @param {string} credential
   */
  async signIn(credential) {
    const wrong = "That token or ticket is wrong or has expired. Check it and try again.";
    if (!/^[ -~]+$/.test(credential)) throw new Error(wrong);
    try {
      await this.#mintSpares(credential);
      this.#token = credential;
      this.#given = "";
      return "token";
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      if (error.status !== 403) throw error.status === 401 ? new Error(wrong) : error;
      this.useTicket(credential); // valid, but it may not make tickets
      return "ticket";
    }
  }

  /** @param {string} ticket */
  useTicket(ticket) {
    this.#token = "";
    this.#given = ticket;
  }

  /**
   * Keeps a ticket from elsewhere once it has proved to be one: a token would have no expiry.
   * @param {Hello} hello
   */
  accepted({ conversation_id, expires_at }) {
    if (!this.#given || !expires_at) return;
    this.#keep({ ticket: this.#given, conversation_id, expires_at });
    this.#given = "";
  }

  /** @param {string} conversation */
  canOpen(conversation) {
    return Boolean(this.#token || this.#given || this.#kept(conversation));
  }

  /**
   * The best ticket there is: a new one while the token is at hand, else the stored one.
   * @param {string} conversation
   */
  async ticket(conversation) {
    const token = this.#token;
    if (!token) return this.#given || (this.#kept(conversation) ?? "none");
    try {
      const [ticket] = await Promise.all([mint(token, conversation), this.#mintSpares(token)]);
      if (token === this.#token) this.#keep(ticket);
      return ticket.ticket;
    } catch (error) {
      // The socket's own refusal then reports a withdrawn token or a bad conversation id.
      if (error instanceof Refused && error.status < 500 && error.status !== 404) return error.status === 401 ? "none" : token;
      throw error;
    }
  }

  /** The id of a new conversation that `ticket` can open, or undefined if the token is needed first. */
  newConversation() {
    const spentIds = spent.read();
    this.#spares = this.#spares.filter(({ conversation_id }) => !spentIds.includes(conversation_id));
    const spare = this.#spares.pop();
    if (!spare || (!this.#token && expired(spare))) return undefined;
    spent.write([spare.conversation_id, ...spentIds].slice(0, REMEMBERED_SPENT));
    this.#given = "";
    this.#keep(spare);
    return spare.conversation_id;
  }

  signOut() {
    this.#token = this.#given = "";
    this.#used = [];
    this.#spares = [];
    this.#save();
  }

  /** @param {string} token */
  async #mintSpares(token) {
    const first = await mint(token); // alone, so that a wrong token counts as one failure
    this.#spares = [first, ...(await Promise.all(Array.from({ length: SPARES - 1 }, () => mint(token))))];
    this.#save();
  }

  /** @param {string} conversation */
  #kept(conversation) {
    return this.#used.find(({ conversation_id }) => conversation_id === conversation)?.ticket;
  }

  /** @param {Ticket} ticket */
  #keep(ticket) {
    this.#used = [...this.#used.filter((old) => old.conversation_id !== ticket.conversation_id && !expired(old)), ticket];
    this.#save();
  }

  #save() {
    tickets.write([this.#used, this.#spares]);
  }
}

/** @param {Ticket} ticket */
const expired = ({ expires_at }) => Date.parse(expires_at) < Date.now();

/**
 * @param {string} token
 * @param {string} [conversation_id] Default: a new conversation.
 * @returns {Promise<Ticket>}
 */
async function mint(token, conversation_id) {
  const body = JSON.stringify({ conversation_id, subject: "console", ttl: TICKET_TTL });
  const response = await request(new URL("v1/tickets", location.href), token, { method: "POST", body, signal: AbortSignal.timeout(MINT_TIMEOUT_MS) });
  if (!response.ok) throw new Refused(response.status, await refusal(response));
  return response.json();
}
