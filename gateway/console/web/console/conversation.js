// Joins one conversation's connection to the transcript, the composer and the header.

import { Client, newId } from "../client.js";
import { inputFields, preview } from "./attachments.js";
import { showProblem } from "./composer.js";
import { el, find } from "./dom.js";
import { scrollToLatest } from "./scroller.js";
import { Transcript } from "./transcript.js";

/** @import { Frame, Hello, State } from "../client.js" */
/** @import { Composer, Draft } from "./composer.js" */

/**
 * @typedef {object} Access
 * @property {() => Promise<string>} ticket
 * @property {(hello: Hello) => void} accepted
 * @property {(reason: string) => void} refused
 */

const SOCKET_PATH = document.querySelector("meta[name=ttygate-socket]")?.getAttribute("content") ?? "";
const STATES = { connecting: "Connecting", open: "Connected", reconnecting: "Reconnecting", refused: "Signed out", closed: "Disconnected" };
const DOWNLOAD_GRACE_MS = 60_000;
const activity = find("p", "activity");

export class Conversation {
  #client;
  #transcript;
  #composer;
  #access;
  #ownTurns = 0; // sent from this page, and not yet ended
  /** @type {Map<string, string>} The texts of steer frames that have no answer yet. */ #steering = new Map();

  /**
   * @param {string} conversationId Empty for the ticket's own.
   * @param {Composer} composer
   * @param {Access} access
   */
  constructor(conversationId, composer, access) {
    this.#composer = composer;
    this.#access = access;
    this.#transcript = new Transcript({
      answer: (ask, answer) => attempt(() => this.#client.answer(ask.interactionId, [answer])),
      download: (id, name) => attempt(() => this.#download(id, name)),
      reply: (text) => attempt(() => this.submit({ text, attachments: [] })).then(() => composer.focus()),
    });
    this.#client = new Client(SOCKET_PATH, access.ticket, {
      conversationId,
      onFrame: (frame, live) => this.#onFrame(frame, live),
      onState: (state, reason) => this.#onState(state, reason),
    });
    this.#onState("connecting", "");
  }

  /** Whether leaving the page would lose something that was typed. */
  get sending() {
    return this.#transcript.sending;
  }

  /**
   * Sends a draft as whatever fits: the answer to a question, steering, or a new turn.
   * @param {Draft} draft
   */
  submit(draft) {
    const { ask } = this.#transcript;
    if (this.#busy && draft.attachments.length > 0) throw new Error("Attachments start a new turn. Wait for this one to end, or stop it.");
    if (ask) {
      this.#client.answer(ask.interactionId, [{ questionId: ask.questions[ask.activeQuestionIndex].id, customReply: draft.text }]);
    } else if (this.#client.running && this.#steerable) {
      const id = this.#client.steer(draft.text);
      this.#steering.set(id, draft.text);
      this.#transcript.addOwn(id, draft.text);
    } else {
      this.#runTurn(draft);
    }
    scrollToLatest();
  }

  stop() {
    this.#client.cancel();
  }

  close() {
    this.#client.close();
  }

  get #busy() {
    return this.#client.running || this.#ownTurns > 0;
  }

  // There are no features if the gateway had not reached the agent when the socket opened.
  get #steerable() {
    const features = this.#client.hello?.features ?? [];
    return features.length === 0 || features.includes("steer");
  }

  /** @param {Draft} draft */
  async #runTurn(draft) {
    const id = newId();
    this.#transcript.addOwn(id, draft.text, draft.attachments.map(preview));
    this.#ownTurns++;
    this.#showActivity();
    try {
      await this.#client.input(draft.text, { id, ...this.#composer.choices, ...inputFields(draft.attachments) });
    } catch (error) {
      this.#giveBack(id, draft, error);
    }
    this.#ownTurns--;
    this.#showActivity();
  }

  /**
   * Returns a message that the gateway never confirmed to the text box.
   * @param {string} id @param {Draft} draft @param {unknown} problem
   */
  #giveBack(id, draft, problem) {
    if (!this.#transcript.withdraw(id)) return;
    this.#composer.restore(draft);
    showProblem(problem);
  }

  /** @param {string} id @param {string} [problem] Why it failed, if it did. */
  #endSteering(id, problem) {
    const text = this.#steering.get(id);
    this.#steering.delete(id);
    if (text && problem) this.#giveBack(id, { text, attachments: [] }, problem);
  }

  /**
   * Makes steering that was not taken the next turn, and says whether it was this page's.
   * @param {string} id
   */
  #steerAsTurn(id = "") {
    const text = this.#steering.get(id);
    if (!text) return false;
    this.#endSteering(id);
    this.#transcript.withdraw(id);
    this.#runTurn({ text, attachments: [] });
    return true;
  }

  /** @param {Frame} frame @param {boolean} live */
  #onFrame(frame, live) {
    switch (frame.type) {
      case "hello":
        document.title = find("h1", "name").textContent = frame.name;
        find("p", "job").textContent = frame.description ?? "";
        this.#composer.configure(frame);
        this.#access.accepted(frame);
        break;
      case "input":
        if (!live && !frame.source && !frame.truncated) this.#composer.remember(frame.text);
        break;
      case "steered":
        if (frame.status === "unavailable" && this.#steerAsTurn(frame.id)) return;
        this.#endSteering(frame.id ?? "");
        break;
      case "error":
        if (!this.#client.running && this.#steerAsTurn(frame.id)) return; // it crossed the end of its turn
        showProblem(frame.error);
        this.#endSteering(frame.id ?? "", frame.error);
    }
    this.#transcript.show(frame, { live, running: this.#client.running });
    this.#showActivity();
  }

  /** @param {State | "connecting"} state @param {string} reason */
  #onState(state, reason) {
    const connection = find("p", "connection");
    connection.dataset.state = state;
    connection.textContent = state === "open" && this.#client.hello?.scope === "watch" ? "Watching" : STATES[state];
    find("p", "outage").textContent = state === "reconnecting" ? `${reason} Trying again…` : "";
    for (const id of this.#steering.keys()) this.#endSteering(id, "The connection was lost, so this may not have reached the agent.");
    this.#showActivity();
    if (state === "refused") this.#access.refused(reason);
  }

  #showActivity() {
    const { ask } = this.#transcript;
    this.#composer.mode = ask ? "answer" : this.#busy ? "steer" : "send";
    activity.hidden = !this.#busy || Boolean(ask);
    const text = this.#client.running ? this.#transcript.activity || "Working" : "Sending";
    if (activity.textContent !== text) activity.textContent = text;
  }

  /** @param {string} id @param {string} name */
  async #download(id, name) {
    // Whatever its type, the browser must save the file and never open it on this origin.
    const href = URL.createObjectURL(new Blob([await this.#client.file(id)], { type: "application/octet-stream" }));
    el("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_GRACE_MS);
  }
}

/** @param {() => unknown} action */
async function attempt(action) {
  try {
    showProblem();
    await action();
  } catch (error) {
    showProblem(error);
  }
}
