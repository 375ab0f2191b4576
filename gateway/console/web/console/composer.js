// Where the user writes: the text box, its history and attachments.

import { messageOf } from "../client.js";
import { Attachments } from "./attachments.js";
import { direction } from "./direction.js";
import { find } from "./dom.js";
import { offerModels } from "./models.js";
import { stored } from "./storage.js";

/** @import { Hello } from "../client.js" */
/** @import { Attachment } from "./attachments.js" */

/** @typedef {{text: string, attachments: Attachment[]}} Draft */

const HISTORY_LENGTH = 200;
const LABELS = { send: ["Send", "Write a message"], steer: ["Steer", "Add to the running turn"], answer: ["Answer", "Type your own answer"] };

const text = find("textarea", "text");
const controls = find("fieldset", "controls");
const stop = find("button", "stop");
const saved = stored("sessionStorage", "draft", { text: "", question: "" });
const touchScreen = matchMedia("(pointer: coarse)"); // whose keyboard has no Shift+Enter

/** Safari ends a composition first, and then sends its last key with this code. */
const composing = (/** @type {KeyboardEvent} */ event) => event.isComposing || event.keyCode === 229;

/**
 * Shows what went wrong above the text box, or clears it.
 * @param {unknown} [problem]
 */
export function showProblem(problem = "") {
  find("p", "problem").textContent = messageOf(problem);
}

export class Composer {
  #attachments = new Attachments();
  #reading = Promise.resolve(); // files that are still being attached
  /** @type {Hello | undefined} */ #hello;
  #busy = false;
  #question = ""; // names the agent's open question
  #begunAt = ""; // the question that was open when the text was begun, and so the only one that it may answer
  /** @type {string[]} Newest first. */ #history = [];
  #recalled = -1; // the index into #history that the box shows
  #unsent = { text: "", begunAt: "" }; // what the box held before recalling

  /** @param {{submit: (draft: Draft) => void, stop: () => void}} actions The draft may be empty. If `submit` throws, it stays. */
  constructor(actions) {
    const form = find("form", "composer");
    const picker = find("input", "picker");
    const draft = saved.read();
    this.#write(draft.text, draft.question);
    form.onsubmit = async (event) => {
      event.preventDefault();
      await this.#reading;
      this.#submit(actions.submit);
    };
    text.onkeydown = (event) => {
      if (composing(event) || event.shiftKey || event.altKey) return;
      if (event.key === "ArrowUp" || event.key === "ArrowDown") return this.#recall(event);
      if (event.key !== "Enter" || (touchScreen.matches && !event.ctrlKey && !event.metaKey)) return;
      event.preventDefault();
      form.requestSubmit();
    };
    text.onbeforeinput = () => {
      if (text.selectionEnd - text.selectionStart === text.value.length) this.#begunAt = this.#question;
    };
    text.oninput = () => {
      this.#recalled = -1;
      this.#changed();
    };
    stop.onclick = () => {
      actions.stop();
      text.focus();
    };
    document.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !composing(event) && !stop.hidden && !document.querySelector("dialog[open]")) actions.stop();
    });

    find("button", "attach").onclick = () => picker.click();
    picker.onchange = () => {
      this.#attach(picker.files);
      picker.value = "";
    };
    // Office programs put a picture of the copied text on the clipboard too.
    text.onpaste = (event) => event.clipboardData?.types.includes("text/rtf") || this.#attach(event.clipboardData?.files, event);
    document.ondrop = (event) => this.#attach(event.dataTransfer?.files, event);
    document.ondragover = (event) => {
      if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
    };
  }

  /** Whether the box is meant for the open question, and not text that the question has overtaken. */
  get answering() {
    return this.#question !== "" && (text.value === "" || this.#begunAt === this.#question);
  }

  /** A reload keeps the text, but not these. */
  get hasAttachments() {
    return this.#attachments.items.length > 0;
  }

  /** @param {Hello} hello */
  configure(hello) {
    const wasDisabled = controls.disabled;
    this.#hello = hello;
    offerModels(hello);
    controls.disabled = hello.scope === "watch";
    document.body.classList.toggle("watching", hello.scope === "watch");
    if (wasDisabled) text.focus();
  }

  /** Until the next hello. What was typed stays. */
  disable() {
    controls.disabled = true;
  }

  /** @param {boolean} busy Whether a turn is under way. @param {string} question Names its open question, if any. */
  follow(busy, question) {
    if (busy === this.#busy && question === this.#question) return;
    [this.#busy, this.#question] = [busy, question];
    this.#label();
  }

  /** @param {string} entry Something that was sent, for the arrow keys to bring back. */
  remember(entry) {
    if (!entry || entry === this.#history[0]) return;
    this.#history = [entry, ...this.#history].slice(0, HISTORY_LENGTH);
    if (this.#recalled >= 0) this.#recalled++;
  }

  /**
   * Puts back a draft that was not sent, ahead of anything typed since.
   * @param {Draft} draft
   */
  restore(draft) {
    this.#write([draft.text, text.value].filter(Boolean).join("\n"), "");
    this.#attachments.items = [...draft.attachments, ...this.#attachments.items];
  }

  /**
   * Takes out a text that was put back and has turned out to be sent after all, unless it was edited since.
   * @param {string} sent
   */
  retract(sent) {
    if (`${text.value}\n`.startsWith(`${sent}\n`)) this.#write(text.value.slice(sent.length + 1), "");
    showProblem();
  }

  clear() {
    this.#recalled = -1;
    this.#attachments.items = [];
    this.#write("", "");
  }

  focus() {
    text.focus();
  }

  /** @param {(draft: Draft) => void} submit */
  #submit(submit) {
    const draft = { text: text.value.trim() ? text.value.trimEnd() : "", attachments: this.#attachments.items };
    try {
      showProblem();
      submit(draft);
    } catch (error) {
      return showProblem(error);
    }
    this.remember(draft.text);
    this.clear();
    text.focus();
  }

  /** @param {string} value @param {string} begunAt */
  #write(value, begunAt) {
    text.value = value;
    this.#begunAt = begunAt;
    this.#changed();
  }

  #changed() {
    text.dir = direction([text.value]);
    saved.write({ text: text.value, question: this.#begunAt });
    this.#label();
  }

  #label() {
    [find("button", "send").textContent, text.placeholder] = LABELS[this.answering ? "answer" : this.#busy ? "steer" : "send"];
    stop.hidden = !this.#busy;
  }

  /**
   * Walks the history from an empty box, from the start of the text, or from an entry not yet edited.
   * @param {KeyboardEvent} event
   */
  #recall(event) {
    const older = event.key === "ArrowUp";
    const linesAhead = (older ? text.value.slice(0, text.selectionStart) : text.value.slice(text.selectionEnd)).includes("\n");
    if (this.#recalled < 0 ? text.selectionEnd > 0 : linesAhead) return;
    const next = this.#recalled + (older ? 1 : -1);
    if (next < -1 || next >= this.#history.length) return;
    event.preventDefault();
    if (this.#recalled < 0) this.#unsent = { text: text.value, begunAt: this.#begunAt };
    this.#recalled = next;
    if (next < 0) this.#write(this.#unsent.text, this.#unsent.begunAt);
    else this.#write(this.#history[next], this.#question);
  }

  /** @param {FileList | null | undefined} files @param {Event} [event] */
  #attach(files, event) {
    if (!files?.length) return;
    event?.preventDefault();
    if (!this.#hello || controls.disabled) return;
    showProblem();
    const { limits } = this.#hello;
    for (const file of files) this.#reading = this.#reading.then(() => this.#attachments.add(file, limits)).catch(showProblem);
  }
}
