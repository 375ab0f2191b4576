// Turns one conversation's frames into what the reader sees.

import { preview } from "./attachments.js";
import { el, find } from "./dom.js";
import { card, failure, failureText, partEntries, turnDetails, userBubble } from "./entries.js";
import { facts } from "./format.js";
import { announce } from "./news.js";
import { Prose } from "./prose.js";
import { openQuestion, QuestionCard } from "./question.js";
import { Retries } from "./retry.js";
import { Rounds } from "./rounds.js";
import { Tool } from "./tool.js";

/** @import { Answer, Ask, Frame, Message, Result, Steered, TurnStart } from "../client.js" */
/** @import { Draft } from "./composer.js" */
/** @import { Sent } from "./retry.js" */
/** @import { Sheets } from "./sheets.js" */

/**
 * @typedef {object} Actions What the transcript's buttons do.
 * @property {(answer?: Answer) => void} choose
 * @property {(id: string, name: string) => void} download
 * @property {(message: Sent) => void} [retry]
 */

/** @type {Record<string, string>} */
const STEERING = {
  applied: "Steered",
  unread: "Not read: the turn ended first",
  discarded: "Not delivered: the turn was stopped",
  uncertain: "May not have been delivered",
};

export class Transcript {
  /** What the agent last said it is doing. */ activity = "";

  #sheets;
  #actions;
  #retries;
  /** @type {Map<string, HTMLElement>} Replies and messages that came out of their place, as they were still owed. */ #owed = new Map();
  /** @type {Map<string, {node: HTMLElement, draft: Draft}>} This page's own messages, until the gateway confirms them. */ #unconfirmed = new Map();
  /** @type {Map<string, HTMLElement>} Steering since the last input, which may yet turn out to be unread. */ #applied = new Map();

  // The running turn.
  /** @type {{id: string, scheduled: boolean, message: Sent} | undefined} */ #turn;
  #rounds = new Rounds((node) => this.#add(node));
  /** @type {Prose | undefined} */ #thought;
  /** @type {QuestionCard | undefined} */ #card;
  /** @type {Map<string, Tool>} Calls that are still open. */ #tools = new Map();

  /** @param {Sheets} sheets @param {Actions} actions */
  constructor(sheets, actions) {
    this.#sheets = sheets;
    this.#actions = actions;
    this.#retries = actions.retry && new Retries(actions.retry);
  }

  /** The card whose question waits for an answer. */
  get question() {
    return this.#card?.ask.status === "pending" ? this.#card : undefined;
  }

  /**
   * @param {Frame} frame
   * @param {{live: boolean, running: boolean}} state `running` is as of after the frame.
   */
  show(frame, { live, running }) {
    const say = live ? announce : () => {};
    if (frame.seq && (frame.type === "input" || (frame.at && !this.#turn))) this.#sheets.begin(frame.seq);
    switch (frame.type) {
      case "input":
        return this.#beginTurn(frame);
      case "step":
        return this.#endRound();
      case "thought":
        return this.#thinking().append(frame.text);
      case "delta":
        return this.#speech().current.append(frame.text);
      case "replace":
        return this.#speech().current.set(frame.text);
      case "assistant":
        return this.#speech().confirm(frame.content);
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
        if (this.question && openQuestion(this.question.ask) === openQuestion(frame.ask)) return; // its ticks stay
        this.#showQuestion(frame.ask);
        return this.question && say(`Question: ${frame.ask.questions[frame.ask.activeQuestionIndex]?.question}`);
      case "steered":
        return this.#showSteering(frame);
      case "message":
        this.#showMessage(frame);
        return say(`Message: ${frame.text}`);
      case "result":
        if (frame.command) this.#showCommand(frame.command, frame);
        else this.#showResult(frame, !running);
        return say(frame.status === "ok" ? frame.reply || "Done." : failureText(frame.status, frame.reply));
      case "gap":
        this.#endTurn();
        return this.#add(el("p", "note gap", "Some of this conversation is no longer available here."));
    }
  }

  /** Empties the page, but for what was typed here and is still on its way. */
  clear() {
    this.#endTurn();
    this.#sheets.clear();
    this.#owed.clear();
    for (const { node } of this.#unconfirmed.values()) this.#add(node);
  }

  /** @param {string[]} ids Of turns and messages that are now shown in their place. */
  dropOwed(ids) {
    for (const id of ids) this.#owed.get(id)?.remove();
  }

  /** Whether something that was typed here has not reached the gateway yet. */
  get sending() {
    return this.#unconfirmed.size > 0;
  }

  /** @param {string} id Of an own message. */
  awaits(id) {
    return this.#unconfirmed.has(id);
  }

  /**
   * Shows this page's own message at once, before the gateway confirms it.
   * @param {string} id @param {Draft} draft
   */
  addOwn(id, draft) {
    const node = this.#add(userBubble({ text: draft.text, attachments: draft.attachments.map(preview) }));
    node.classList.add("unconfirmed");
    this.#unconfirmed.set(id, { node, draft });
  }

  /**
   * Takes back an own message, and says whether it was still unconfirmed.
   * @param {string} id
   */
  withdraw(id) {
    const own = this.#confirm(id);
    own?.node.remove();
    return Boolean(own);
  }

  /** @param {string} id */
  #confirm(id) {
    const own = this.#unconfirmed.get(id);
    this.#unconfirmed.delete(id);
    own?.node.classList.remove("unconfirmed");
    return own;
  }

  /** @template {HTMLElement} T @param {T} entry */
  #add(entry) {
    return this.#sheets.add(entry);
  }

  /** @param {TurnStart} input */
  #beginTurn({ id, text, files = [], truncated, source, at }) {
    this.#endTurn();
    this.#applied.clear();
    const own = this.#confirm(id);
    own?.node.remove();
    const scheduled = source === "schedule";
    const message = own?.draft ?? { text, attachments: [], partial: files.length > 0 || truncated };
    this.#turn = { id, scheduled, message };
    this.#retries?.withdraw(message.text);
    const caption = own ? "" : facts(scheduled && "Scheduled prompt", truncated && "shortened");
    const attachments = own ? message.attachments.map(preview) : files.map(({ name, type }) => el("span", "file-name", name || type));
    this.#add(userBubble({ text: message.text, attachments, caption, at }));
  }

  #speech() {
    this.activity = "";
    this.#thought = undefined;
    return this.#rounds;
  }

  #thinking() {
    this.activity = "Thinking";
    if (!this.#thought) this.#add(el("details", "thought", el("summary", {}, "Thinking"), (this.#thought = new Prose()).node));
    return this.#thought;
  }

  #endRound() {
    this.#speech().end();
  }

  #endTurn() {
    this.#endRound();
    for (const tool of this.#tools.values()) tool.finish();
    this.#tools.clear();
    if (this.question) this.#showQuestion({ ...this.question.ask, status: "cancelled" });
    this.#rounds = new Rounds((node) => this.#add(node));
    this.#turn = undefined;
  }

  /** @param {Extract<Frame, {type: `tool_${string}`}>} frame */
  #showTool(frame) {
    if (frame.id.startsWith("live-input:")) return; // the steered frame shows it
    let tool = this.#tools.get(frame.id);
    if (frame.type === "tool_progress") return tool?.progress(frame.content);
    if (frame.type === "tool_call" || !tool) {
      if (frame.type === "tool_call" && !frame.synthetic) this.#endRound();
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
    const previous = this.#card?.ask.interactionId === ask.interactionId ? this.#card.node : undefined;
    const hadFocus = previous?.contains(document.activeElement);
    const { node } = (this.#card = new QuestionCard(ask, this.#actions.choose));
    if (previous) previous.replaceWith(node);
    else this.#add(node);
    for (const tool of this.#tools.values()) if (tool.name.endsWith("AskUser")) tool.node.remove(); // the card stands for the call
    if (hadFocus) /** @type {HTMLElement} */ (node.querySelector(".options :is(button, input)") ?? find("textarea", "text")).focus();
  }

  /** @param {Steered} steered */
  #showSteering({ id = "", text, status, reason, turn = "" }) {
    const own = this.#unconfirmed.get(id);
    this.#unconfirmed.delete(id);
    if (status === "requeue") return own && this.#unconfirmed.set(turn, own); // that turn's input moves it, or its failure follows it
    const retry = status === "applied" || status === "uncertain" ? undefined : this.#retries?.offer({ text, attachments: [] });
    const bubble = userBubble({ text, caption: STEERING[status] ?? facts("Not delivered", reason), retry });
    const earlier = status === "unread" ? this.#applied.get(id || text) : own?.node;
    if (earlier) earlier.replaceWith(bubble);
    else this.#add(bubble);
    if (status === "applied") this.#applied.set(id || text, bubble);
  }

  /** @param {Message & {seq?: number}} message */
  #showMessage(message) {
    if (message.status) this.#confirm(message.id);
    const node = this.#add(card(message.status ? "Reply" : "Message", message, partEntries(message.parts, this.#actions.download)));
    if (!message.seq) this.#owed.set(message.id, node);
  }

  /** @param {string} command @param {Result} result */
  #showCommand(command, { id, reply, status, at }) {
    this.withdraw(id);
    this.#add(card(command, { text: reply, status, at })).classList.add("command");
  }

  /** @param {Result} result @param {boolean} endsTurn False for a turn that never began, in the middle of another. */
  #showResult(result, endsTurn) {
    const { id, status, reply } = result;
    const turn = this.#turn?.id === id ? this.#turn : undefined;
    const message = this.#confirm(id)?.draft ?? (turn?.scheduled ? undefined : turn?.message);
    if (status !== "ok") this.#add(failure(status, reply));
    else if (turn?.scheduled) this.#rounds.finish(reply).remove(); // its reply follows as a message
    else if (endsTurn) this.#speech().finish(reply);
    else this.#add(card("Reply", { text: reply }));
    if (endsTurn) this.#endTurn();
    for (const entry of partEntries(result.parts, this.#actions.download)) this.#add(entry);
    this.#add(turnDetails(result, status !== "ok" && message ? this.#retries?.offer(message) : undefined));
  }
}
