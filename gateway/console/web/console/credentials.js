// What the tab is signed in with: one ticket, which outlives a reload, and in memory alone the token that renews it.

import { newId, refusal, request } from "../client.js";
import { forgetAll, stored } from "./storage.js";

// Nothing can renew a ticket after a reload, so it lasts a working day.
const TICKET = JSON.stringify({ scope: "all", subject: "console", ttl: "12h" });
const MINT_TIMEOUT_MS = 15_000;
const WRONG = "That token or ticket is wrong or has expired. Check it and try again.";

// A ticket holds only until the next sign-out in any tab. So that also reaches a tab that was closed or asleep at the time.
const lastSignOut = stored("localStorage", "signed-out", "");
const kept = stored("sessionStorage", "ticket", { ticket: "", since: "" });

/**
 * What a ticket or a platform's JWT says that it opens. Only the page's look depends on this: the gateway does the checking.
 * @param {string} credential
 * @returns {"all" | "own" | "one" | undefined} Nothing for a token.
 */
export function reachOf(credential) {
  try {
    const claims = JSON.parse(atob(credential.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
    return claims.conversation_id ? "one" : claims.scope === "all" ? "all" : "own";
  } catch {
    return undefined;
  }
}

export class Credentials {
  /** Empty when signed out. */ ticket = "";
  #token = "";
  #since = lastSignOut.read();

  /** @param {() => void} signedOut Called when another tab has signed out. */
  constructor(signedOut) {
    const { ticket, since } = kept.read();
    if (since === this.#since) this.ticket = ticket;
    else if (ticket) forgetAll();
    addEventListener("storage", () => lastSignOut.read() !== this.#since && signedOut());
  }

  get reach() {
    return reachOf(this.ticket);
  }

  /**
   * Takes a token or a ticket. Throws if it is neither.
   * @param {string} credential
   */
  async signIn(credential) {
    if (!/^[ -~]+$/.test(credential)) throw new Error(WRONG);
    const response = await mint(credential);
    if (response.status === 403 && reachOf(credential)) return this.keep(credential); // valid, but it may not make tickets
    if (!response.ok) throw new Error(response.status === 401 ? WRONG : await refusal(response));
    this.keep((await response.json()).ticket, credential);
  }

  /** @param {string} ticket @param {string} [token] The one that made it. */
  keep(ticket, token = "") {
    [this.ticket, this.#token] = [ticket, token];
    kept.write({ ticket, since: this.#since });
  }

  /** A new ticket while the token is at hand, else the old one, whose refusal then says what is wrong. */
  async renew() {
    const token = this.#token;
    if (!token) return this.ticket;
    const response = await mint(token);
    if (!response.ok && response.status !== 401) throw new Error(await refusal(response));
    const ticket = response.ok && (await response.json()).ticket;
    if (ticket && token === this.#token) this.keep(ticket, token);
    return this.ticket;
  }

  /** Signs this tab out. */
  forget() {
    this.ticket = this.#token = "";
    forgetAll();
  }

  signOutOtherTabs() {
    lastSignOut.write(newId());
  }
}

/** @param {string} token */
const mint = (token) => request(new URL("v1/tickets", location.href), token, { method: "POST", body: TICKET, signal: AbortSignal.timeout(MINT_TIMEOUT_MS) });
