// Turns one conversation's frames into what the reader sees.

import { announce, button, el, find } from "./dom.js";
import { cost, count, facts, size } from "./format.js";
import { Prose } from "./prose.js";
import { questionCard } from "./question.js";
import { Tool } from "./tool.js";

/** @import { Answer, Ask, Frame, Part, Result, Steered, TurnStart } from "../client.js" */

/**
 * @typedef {object} Actions What the transcript's buttons do.
 * @property {(ask: Ask, answer: Answer) => void} answer
 * @property {(id: string, name: string) => void} download
 * @property {(text: string) => void} reply
 */

// Entries are grouped in sheets, so that the browser can skip those that are out of sight.
const SHEET_ENTRIES = 50;
const MAX_SHEETS = 100; // a page may stay open for weeks

/** @type {Record<string, string>} */
const FAILURES = {
  rejected: "Not run",
  error_agent: "The agent failed",
  error_provider: "The model's provider failed",
  error_max_steps: "The agent reached its step limit",
};
/** @type {Record<string, string>} */
const STEERING = { applied: "Steered", discarded: "Not delivered: the turn was stopped", uncertain: "May not have been delivered" };

export class Transcript {
  /** @type {Ask | undefined} The question that waits for an answer. */ ask;
  /** What the agent last said it is doing. */ activity = "";

  #list = find("div", "transcript");
  #actions;
  #total = { tokens: 0, usd: 0 };
  /** @type {HTMLElement | undefined} Replies that the last turn offered. */ #suggestions;
  /** @type {Map<string, HTMLElement>} This page's own messages, until the gateway confirms them. */ #unconfirmed = new Map();

  // The running turn.
  #scheduled = false;
  #narration = ""; // the last round that went on to call tools
  /** @type {Prose | undefined} */ #prose;
  /** @type {Prose | undefined} */ #thought;
  /** @type {HTMLElement | undefined} */ #card;
  /** @type {Map<string, Tool>} Calls that are still open. */ #tools = new Map();

  /** @param {Actions} actions */
  constructor(actions) {
    this.#actions = actions;
    this.#list.replaceChildren();
    find("p", "total").textContent = "";
  }

  /**
   * @param {Frame} frame
   * @param {{live: boolean, running: boolean}} state `running` is as of after the frame.
   */
  show(frame, { live, running }) {
    const say = live ? announce : () => {};
    switch (frame.type) {
      case "input":
        return this.#beginTurn(frame);
      case "step":
        return this.#endRound();
      case "thought":
        return this.#thinking().append(frame.text);
      case "delta":
        return this.#speech().append(frame.text);
      case "replace":
        return this.#speech().set(frame.text);
      case "assistant":
        this.#speech().set((this.#narration = frame.content));
        return this.#endRound();
      case "tool_call":
      case "tool_progress":
      case "tool_result":
        return this.#showTool(frame);
      case "status":
        return (this.activity = frame.text);
      case "event":
        if (frame.event.kind === "retry_started") this.activity = "Retrying the model";
        if (frame.event.kind === "failover_started") this.activity = "Trying another model";
        return;
      case "compaction":
        return this.#add(el("p", "note", "The agent is summarising its history."));
      case "warning":
        return this.#add(el("p", "notice warning", frame.text));
      case "ask":
        this.#showQuestion(frame.ask);
        return this.ask && say(`Question: ${this.ask.questions[this.ask.activeQuestionIndex]?.question}`);
      case "steered":
        return this.#showSteering(frame);
      case "message":
        this.#add(el("section", "message", el("p", "label", "Message"), new Prose().set(frame.text).node));
        return say(`Message: ${frame.text}`);
      case "result":
        this.#showResult(frame, !running);
        return say(frame.status === "ok" ? frame.reply || "Done." : failure(frame));
      case "gap":
        this.#endTurn();
        return this.#add(el("p", "note gap", "Some of this conversation is no longer available here."));
    }
  }

  /** Whether something that was typed here has not reached the gateway yet. */
  get sending() {
    return this.#unconfirmed.size > 0;
  }

  /**
   * Shows this page's own message at once, before the gateway confirms it.
   * @param {string} id @param {string} text @param {Node[]} [attachments]
   */
  addOwn(id, text, attachments = []) {
    const bubble = this.#add(userBubble(text, attachments));
    bubble.classList.add("unconfirmed");
    this.#unconfirmed.set(id, bubble);
  }

  /**
   * Takes back an own message, and says whether it was still unconfirmed.
   * @param {string} id
   */
  withdraw(id) {
    const bubble = this.#confirm(id);
    bubble?.remove();
    return Boolean(bubble);
  }

  /** @param {string} id */
  #confirm(id) {
    const bubble = this.#unconfirmed.get(id);
    this.#unconfirmed.delete(id);
    bubble?.classList.remove("unconfirmed");
    return bubble;
  }

  /** @template {HTMLElement} T @param {T} entry */
  #add(entry) {
    let sheet = this.#list.lastElementChild;
    if (!sheet || sheet.childElementCount >= SHEET_ENTRIES) {
      if (this.#list.childElementCount >= MAX_SHEETS) this.#list.firstElementChild?.remove();
      sheet?.classList.add("full");
      sheet = this.#list.appendChild(el("div", "sheet"));
    }
    return sheet.appendChild(entry);
  }

  /** @param {TurnStart} input */
  #beginTurn({ id, text, attachments, truncated, source }) {
    this.#endTurn();
    this.#scheduled = source === "schedule";
    this.#suggestions?.remove();
    const caption = facts(this.#scheduled && "Scheduled prompt", attachments && count(attachments, "attachment"), truncated && "shortened");
    this.#add(this.#confirm(id) ?? userBubble(text, [], caption));
  }

  #speech() {
    this.activity = "";
    this.#thought = undefined;
    if (!this.#prose) this.#add((this.#prose = new Prose()).node).classList.add("reply");
    return this.#prose;
  }

  #thinking() {
    this.activity = "Thinking";
    if (!this.#thought) this.#add(el("details", "thought", el("summary", {}, "Thinking"), (this.#thought = new Prose()).node));
    return this.#thought;
  }

  #endRound() {
    this.#prose?.paint();
    this.#prose = this.#thought = undefined;
    this.activity = "";
  }

  #endTurn() {
    this.#endRound();
    for (const tool of this.#tools.values()) tool.finish();
    this.#tools.clear();
    if (this.ask) this.#showQuestion({ ...this.ask, status: "cancelled" });
    this.#narration = "";
    this.#scheduled = false;
  }

  /** @param {Extract<Frame, {type: `tool_${string}`}>} frame */
  #showTool(frame) {
    if (frame.id.startsWith("live-input:")) return; // the steered frame shows it
    let tool = this.#tools.get(frame.id);
    if (frame.type === "tool_progress") return tool?.progress(frame.content);
    if (frame.type === "tool_call" || !tool) {
      tool?.finish();
      this.#add((tool = new Tool(frame)).node);
      this.#tools.set(frame.id, tool);
    }
    if (frame.type === "tool_call") return;
    tool.finish(frame);
    this.#tools.delete(frame.id);
  }

  /** @param {Ask} ask */
  #showQuestion(ask) {
    const card = questionCard(ask, (answer) => this.#actions.answer(ask, answer));
    const previous = this.#card?.dataset.id === ask.interactionId ? this.#card : undefined;
    const hadFocus = previous?.contains(document.activeElement);
    if (previous) previous.replaceWith(card);
    else this.#add(card);
    for (const { name, node } of this.#tools.values()) if (name.endsWith("AskUser")) node.remove(); // the card stands for the call
    card.dataset.id = ask.interactionId;
    this.#card = card;
    this.ask = ask.status === "pending" ? ask : undefined;
    if (hadFocus) /** @type {HTMLElement} */ (card.querySelector("button, input") ?? find("textarea", "text")).focus();
  }

  /** @param {Steered} steered */
  #showSteering({ id = "", text, status, reason, turn = "" }) {
    const own = this.#confirm(id);
    if (status === "requeue") return own && this.#unconfirmed.set(turn, own); // that turn's input moves it, or its failure follows it
    const bubble = userBubble(text, [], STEERING[status] ?? facts("Not delivered", reason));
    if (own) own.replaceWith(bubble);
    else this.#add(bubble);
  }

  /** @param {Result} result @param {boolean} endsTurn False for a turn that never began, in the middle of another. */
  #showResult(result, endsTurn) {
    this.#confirm(result.id);
    if (result.status !== "ok") this.#add(el("p", result.status === "aborted" ? "note stopped" : "notice failure", failure(result)));
    else if (this.#scheduled) this.#prose?.node.remove(); // its reply follows as a message
    else this.#speech().set(withoutRepeat(result.reply, this.#narration));
    if (endsTurn) this.#endTurn();
    for (const part of result.parts ?? []) this.#showPart(part);
    this.#showUsage(result);
  }

  /** @param {Part} part */
  #showPart({ type, name = "file", sizeBytes = 0, reference, options = [], message = "" }) {
    if (type === "attachment" && reference) {
      const label = el("span", {}, el("strong", {}, name), el("small", {}, facts("Download", size(sizeBytes))));
      this.#add(button(label, () => this.#actions.download(reference.id, name), "option file"));
    } else if (type === "reply_options") {
      this.#suggestions = this.#add(el("div", "suggestions", ...options.map((text) => button(text, () => this.#actions.reply(text)))));
    } else if (type === "failure") {
      this.#add(el("p", "notice warning", message));
    }
  }

  /** @param {Result} result */
  #showUsage({ model, steps, usage: { tokens, costUsd = 0 } = {} }) {
    const read = tokens ? tokens.input + tokens.cacheRead + tokens.cacheCreation : 0;
    const flow = tokens && `${count(read, "token")} in, ${count(tokens.output, "token")} out`;
    const line = facts(model, steps > 1 && count(steps, "step"), flow, costUsd && cost(costUsd));
    this.#add(el("p", "usage", line));
    const total = this.#total;
    total.tokens += read + (tokens?.output ?? 0);
    total.usd += costUsd;
    find("p", "total").textContent = facts(total.tokens && count(total.tokens, "token"), total.usd && cost(total.usd));
  }
}

/** @param {string} text @param {Node[]} attachments @param {string} [caption] */
function userBubble(text, attachments, caption = "") {
  return el("section", { className: "user", ariaLabel: "User" }, ...attachments, el("p", "text", text), el("p", "hint", caption));
}

/** @param {Result} result */
const failure = ({ status, reply }) => (status === "aborted" ? facts("Stopped", reply) : `${FAILURES[status] ?? status}: ${reply}`);

/**
 * A reply begins with the round before it when that round only published a file or suggested replies.
 * @param {string} reply @param {string} narration
 */
const withoutRepeat = (reply, narration) => (narration && `${reply}\n\n`.startsWith(`${narration}\n\n`) ? reply.slice(narration.length) : reply);
