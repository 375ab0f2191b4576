// Joins one conversation's connection to the transcript, the composer and the header.

import { Client, commandOf, DELETED, newId } from "../client.js";
import { SOCKET_PATH } from "./address.js";
import { inputFields } from "./attachments.js";
import { showProblem } from "./composer.js";
import { el, find } from "./dom.js";
import { totalText } from "./entries.js";
import { choices } from "./models.js";
import { showTitle } from "./news.js";
import { Older, PAGE_TURNS } from "./older.js";
import { openQuestion } from "./question.js";
import { scrollToLatest } from "./scroller.js";
import { Sheets } from "./sheets.js";
import { showState } from "./status.js";
import { Transcript } from "./transcript.js";

/** @import { Answer, Api, Frame, Hello, InputOptions, State } from "../client.js" */
/** @import { Composer, Draft } from "./composer.js" */
/** @import { Sent } from "./retry.js" */

/**
 * @typedef {object} Page What a conversation needs from the page around it.
 * @property {() => string | Promise<string>} ticket
 * @property {(id: string) => void} greeted
 * @property {() => void} changed A turn began, asked or ended, or a message came.
 * @property {(reason: string, code?: number) => void} ended The gateway will not have it back.
 */

const AGENT_DOWN = "The gateway cannot reach the agent, so turns fail until it is back.";
const DOWNLOAD_GRACE_MS = 60_000;
const activity = find("p", "activity");
const welcome = find("div", "welcome");
const total = find("p", "total");

export class Conversation {
  #client;
  #transcript;
  #older;
  #composer;
  #api;
  #page;
  #agentUp = true;
  #justGreeted = false;
  #left = false; // the page has gone on to another conversation, or signed out
  #ownTurns = 0; // sent from this page, and not yet ended
  /** @type {Map<string, string>} The texts of steer frames that have no answer yet. */ #steering = new Map();

  /**
   * @param {string} conversationId Empty for a new one, or the ticket's own.
   * @param {Composer} composer @param {Api} api @param {Page} page
   */
  constructor(conversationId, composer, api, page) {
    this.#composer = composer;
    this.#api = api;
    this.#page = page;
    const sheets = new Sheets(find("div", "transcript"));
    const actions = {
      choose: (/** @type {Answer | undefined} */ answer) => attempt(() => this.#choose(answer)),
      download: (/** @type {string} */ id, /** @type {string} */ name) => attempt(() => this.#download(id, name)),
    };
    this.#transcript = new Transcript(sheets, { ...actions, retry: (message) => this.#retry(message) });
    this.#client = new Client(SOCKET_PATH, page.ticket, {
      conversationId,
      last: PAGE_TURNS,
      onFrame: (frame, live) => this.#onFrame(frame, live),
      onState: (state, reason, code) => this.#onState(state, reason, code),
      onAgent: (up) => {
        this.#agentUp = up;
        this.#showOpen();
      },
    });
    this.#older = new Older(this.#client, { sheets, transcript: this.#transcript }, actions);
    document.body.classList.remove("ended");
    welcome.hidden = true;
    total.textContent = "";
    showProblem();
    this.#showActivity();
    scrollToLatest();
  }

  /** Whether leaving the page would lose something that was typed. */
  get sending() {
    return this.#transcript.sending;
  }

  /**
   * Sends a draft as whatever fits: a command, the answer to a question, steering, or a new turn.
   * @param {Draft} draft
   */
  submit(draft) {
    const command = commandOf(draft.text);
    if (draft.attachments.length > 0) {
      if (command) throw new Error("A command takes no attachments.");
      if (this.#busy) throw new Error("Attachments start a new turn. Wait for this one to end, or stop it.");
    }
    if (command) this.#send(draft);
    else if (this.#composer.answering) this.#answer(this.#transcript.question?.answer(draft.text));
    else if (!draft.text && draft.attachments.length === 0) return;
    else if (this.#client.running && this.#steerable) this.#steer(draft);
    else this.#runTurn(draft);
    scrollToLatest();
  }

  stop() {
    this.#client.cancel();
  }

  close() {
    this.#left = true;
    this.#older.stop();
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

  /** @param {Answer} [answer] Default: the boxes that are ticked, with the note that was typed for them. */
  #choose(answer) {
    if (!answer && this.#composer.answering) find("form", "composer").requestSubmit();
    else this.#answer(answer ?? this.#transcript.question?.answer(""));
  }

  /** @param {Answer} [answer] */
  #answer(answer) {
    const { question } = this.#transcript;
    if (question && answer) this.#client.answer(question.ask.interactionId, [answer]);
  }

  /** @param {Draft} draft */
  #steer(draft) {
    const id = this.#client.steer(draft.text);
    this.#steering.set(id, draft.text);
    this.#transcript.addOwn(id, draft);
  }

  /** @param {Sent} message */
  #retry(message) {
    showProblem(message.partial ? "This page lacks that message's files, or the end of its text. Add them, and send it." : "");
    if (message.partial) this.#composer.restore(message);
    else this.#runTurn(message);
    this.#composer.focus();
    scrollToLatest();
  }

  /** @param {Draft} draft */
  async #runTurn(draft) {
    this.#ownTurns++;
    this.#showActivity();
    await this.#send(draft, { ...choices(), ...inputFields(draft.attachments) });
    this.#ownTurns--;
    if (!this.#left) this.#showActivity();
  }

  /** @param {Draft} draft @param {InputOptions} [options] */
  async #send(draft, options) {
    const id = newId();
    this.#transcript.addOwn(id, draft);
    try {
      await this.#client.input(draft.text, { ...options, id });
    } catch (error) {
      if (!this.#left) this.#giveBack(id, draft, error);
      else if (!Reflect.get(Object(error), "sent")) this.#giveBack(id, draft, "This had not been sent when the conversation was closed.");
    }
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

  /** @param {string} id @param {string} problem */
  #returnSteering(id, problem) {
    const text = this.#steering.get(id);
    if (text) this.#giveBack(id, { text, attachments: [] }, problem);
  }

  /** @param {string} id Of steering that has reached the gateway. */
  #endSteering(id = "") {
    const text = this.#steering.get(id);
    this.#steering.delete(id);
    if (text && !this.#transcript.awaits(id)) this.#composer.retract(text);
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
    // What follows such a gap does not join on to what the page shows. Scrolling up finds what is still kept.
    if (frame.type === "gap" && this.#justGreeted) return this.#clear();
    this.#justGreeted = frame.type === "hello";
    if (live && ["input", "ask", "result", "message"].includes(frame.type)) this.#page.changed();
    switch (frame.type) {
      case "hello":
        return this.#greet(frame);
      case "result":
        if (live && frame.usage) this.#showTotal();
        break;
      case "input":
        if (!live && !frame.source && !frame.truncated) this.#composer.remember(frame.text);
        break;
      case "steered":
        if (frame.status === "unavailable" && this.#steerAsTurn(frame.id)) return;
        this.#endSteering(frame.id);
        break;
      case "error":
        if (!this.#client.running && this.#steerAsTurn(frame.id)) return; // it crossed the end of its turn
        showProblem(frame.error);
        this.#returnSteering(frame.id ?? "", frame.error);
        this.#steering.delete(frame.id ?? "");
    }
    this.#transcript.show(frame, { live, running: this.#client.running });
    this.#showActivity();
    if ((frame.seq ?? 0) >= (this.#client.hello?.seq ?? 0)) this.#older.update(); // not while the page still fills
  }

  /** @param {Hello} hello */
  #greet(hello) {
    showTitle((find("h1", "name").textContent = hello.name));
    find("p", "job").textContent = hello.description ?? "";
    welcome.hidden = hello.from <= hello.seq;
    this.#composer.configure(hello);
    this.#page.greeted(hello.conversation_id);
    if (hello.seq > 0) this.#showTotal();
  }

  #clear() {
    this.#transcript.clear();
    this.#older.stop();
    total.textContent = "";
    this.#showActivity();
  }

  /** @param {State} state @param {string} reason @param {number} [code] */
  #onState(state, reason, code) {
    this.#showActivity();
    if (this.#left) return; // closing sends what is on its way first, as a lost connection may not have
    for (const id of this.#steering.keys()) this.#returnSteering(id, "The connection was lost, so this may not have reached the agent.");
    if (state === "open") return this.#showOpen();
    if (state === "reconnecting") return showState(state, `${reason} Trying again…`);
    if (code === DELETED) this.#clear();
    this.#older.stop();
    this.#composer.disable();
    document.body.classList.add("ended");
    welcome.hidden = true;
    this.#page.ended(reason, code);
  }

  #showOpen() {
    if (this.#agentUp) showState(this.#client.hello?.scope === "watch" ? "watching" : "open");
    else showState("down", AGENT_DOWN);
  }

  /** The page may hold only the last of the turns, so it asks the gateway. */
  async #showTotal() {
    const summary = await this.#api.conversation(this.#client.hello?.conversation_id ?? "").catch(() => undefined);
    if (summary && !this.#left) total.textContent = totalText(summary.usage);
  }

  #showActivity() {
    const { question } = this.#transcript;
    this.#composer.follow(this.#busy, question ? openQuestion(question.ask) : "");
    activity.hidden = !this.#busy || Boolean(question);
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
