// Where the user writes: the text box, its history, attachments, and the choice of model.

import { messageOf } from "../client.js";
import { Attachments } from "./attachments.js";
import { el, find } from "./dom.js";

/** @import { Hello } from "../client.js" */
/** @import { Attachment } from "./attachments.js" */

/** @typedef {{text: string, attachments: Attachment[]}} Draft */
/** @typedef {"send" | "steer" | "answer"} Mode */

const HISTORY_LENGTH = 200;
const LABELS = { send: ["Send", "Write a message"], steer: ["Steer", "Add to the running turn"], answer: ["Answer", "Type your own answer"] };

const text = find("textarea", "text");
const model = find("select", "model");
const effort = find("select", "effort");
const stop = find("button", "stop");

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
  /** @type {Mode | undefined} */ #mode;
  /** @type {string[]} Newest first. */ #history = [];
  #recalled = -1; // the index into #history that the box shows
  #unsent = ""; // what the box held before recalling

  /** @param {{submit: (draft: Draft) => void, stop: () => void}} actions If `submit` throws, the draft stays. */
  constructor(actions) {
    const form = find("form", "composer");
    const picker = find("input", "picker");
    form.onsubmit = async (event) => {
      event.preventDefault();
      await this.#reading;
      this.#submit(actions.submit);
    };
    text.onkeydown = (event) => {
      if (event.isComposing || event.shiftKey || event.altKey) return;
      if (event.key === "ArrowUp" || event.key === "ArrowDown") return this.#recall(event);
      if (event.key !== "Enter") return;
      event.preventDefault();
      form.requestSubmit();
    };
    text.oninput = () => (this.#recalled = -1);
    stop.onclick = () => {
      actions.stop();
      text.focus();
    };
    document.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing && !stop.hidden && !document.querySelector("dialog[open]")) actions.stop();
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

  /** The model and effort that were picked, where they differ from the agent's defaults. */
  get choices() {
    return { model: model.selectedIndex > 0 ? model.value : undefined, effort: effort.value || undefined };
  }

  /** @param {Hello} hello */
  configure(hello) {
    const first = !this.#hello;
    this.#hello = hello;
    const picked = model.value;
    model.replaceChildren(...hello.models.map((name) => el("option", { value: name, selected: name === picked }, name)));
    model.hidden = hello.models.length === 0;
    find("fieldset", "controls").disabled = hello.scope === "watch";
    document.body.classList.toggle("watching", hello.scope === "watch");
    if (first) text.focus();
  }

  /** @param {Mode} mode */
  set mode(mode) {
    if (mode === this.#mode) return;
    this.#mode = mode;
    [find("button", "send").textContent, text.placeholder] = LABELS[mode];
    stop.hidden = mode === "send";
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
    text.value = [draft.text, text.value].filter(Boolean).join("\n");
    this.#attachments.items = [...draft.attachments, ...this.#attachments.items];
  }

  focus() {
    text.focus();
  }

  /** @param {(draft: Draft) => void} submit */
  #submit(submit) {
    const draft = { text: text.value.trim() ? text.value.trimEnd() : "", attachments: this.#attachments.items };
    if (!draft.text && draft.attachments.length === 0) return;
    try {
      showProblem();
      submit(draft);
    } catch (error) {
      return showProblem(error);
    }
    this.#recalled = -1;
    this.remember(draft.text);
    this.#attachments.items = [];
    text.value = "";
    text.focus();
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
    if (this.#recalled < 0) this.#unsent = text.value;
    this.#recalled = next;
    text.value = this.#history[next] ?? this.#unsent;
  }

  /** @param {FileList | null | undefined} files @param {Event} [event] */
  #attach(files, event) {
    if (!files?.length || !this.#hello) return;
    event?.preventDefault();
    showProblem();
    const { limits } = this.#hello;
    for (const file of files) this.#reading = this.#reading.then(() => this.#attachments.add(file, limits)).catch(showProblem);
  }
}
