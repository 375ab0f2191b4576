// The card for the agent's questions: those answered so far, and buttons for the active one.

import { direction } from "./direction.js";
import { button, el } from "./dom.js";
import { Prose } from "./prose.js";

/** @import { Answer, Ask, Option, Question } from "../client.js" */

/** @type {Record<string, string>} */
const ENDINGS = { expired: "This question expired.", cancelled: "This question was withdrawn." };
// Nobody reads a question this fast, so an earlier click was aimed at what was there before.
const UNREAD_MS = 500;

/**
 * Names the question that waits for an answer, if one does.
 * @param {Ask} ask
 */
export const openQuestion = (ask) => (ask.status === "pending" ? `${ask.interactionId} ${ask.activeQuestionIndex}` : "");

export class QuestionCard {
  node;
  ask;
  #onChoice;
  /** @type {Set<string>} */ #ticked = new Set();
  /** @type {ReturnType<typeof setTimeout> | undefined} */ #timer;

  /** @param {Ask} ask @param {(answer?: Answer) => void} onChoice Without an answer, the boxes that are ticked were confirmed. */
  constructor(ask, onChoice) {
    this.ask = ask;
    this.#onChoice = onChoice;
    const card = (this.node = el("section", { className: `question ${ask.status === "pending" ? "pending" : "settled"}`, ariaLabel: "Question" }));
    if (ask.message) card.append(new Prose().set(ask.message).node);
    for (const [i, question] of ask.questions.entries()) {
      const answer = ask.answers?.find(({ questionId }) => questionId === question.id);
      if (!answer && i > ask.activeQuestionIndex) break;
      const position = ask.questions.length > 1 ? ` (${i + 1} of ${ask.questions.length})` : "";
      const legend = el("legend", {}, el("span", "label", (question.header ?? "Question") + position), question.question);
      const group = card.appendChild(el("fieldset", { dir: direction([question.question]) }, legend));
      if (answer) group.append(el("p", "answer", chosen(question, answer)));
      else if (ask.status === "pending" && i === ask.activeQuestionIndex) group.append(...this.#choices(question));
    }
    if (Object.hasOwn(ENDINGS, ask.status)) card.append(el("p", "hint", ENDINGS[ask.status]));
    card.onkeydown = (event) => !(event.repeat && (event.key === "Enter" || event.key === " ")); // a held key would answer every question
    this.#pause();
  }

  /**
   * The answer that the ticked boxes and a note make, if there is either.
   * @param {string} note
   * @returns {Answer | undefined}
   */
  answer(note) {
    if (!note && this.#ticked.size === 0) return undefined;
    return { questionId: this.ask.questions[this.ask.activeQuestionIndex].id, selectedOptionIds: [...this.#ticked], customReply: note || undefined };
  }

  #pause() {
    this.node.classList.add("paused");
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.node.classList.remove("paused"), UNREAD_MS);
  }

  get #paused() {
    return this.node.classList.contains("paused");
  }

  /** @param {Answer} [answer] */
  #choose(answer) {
    if (this.#paused) return;
    this.#pause();
    this.#onChoice(answer);
  }

  /** @param {Question} question */
  #choices({ id: questionId, options, multiSelect }) {
    const confirm = button("Confirm", () => this.#choose(), "primary");
    confirm.disabled = true;

    /** @param {Option} option */
    const choice = ({ id, label, description }) => {
      const text = el("span", {}, el("strong", {}, label), el("small", {}, description ?? ""));
      if (!multiSelect) return button(text, () => this.#choose({ questionId, selectedOptionIds: [id] }), "option");
      const onchange = () => {
        if (!this.#ticked.delete(id)) this.#ticked.add(id);
        confirm.disabled = this.#ticked.size === 0;
      };
      return el("label", "option", el("input", { type: "checkbox", onclick: () => !this.#paused, onchange }), text);
    };

    const hint = multiSelect ? "You can add your own answer below." : "Or type your own answer below.";
    const footer = el("div", { className: "actions", dir: "ltr" }, el("p", "hint spacer", hint));
    if (multiSelect) footer.append(confirm);
    return [el("div", "options", ...options.map(choice)), footer];
  }
}

/** @param {Question} question @param {Answer} answer */
function chosen({ options }, { selectedOptionIds, customReply }) {
  const labels = options.filter(({ id }) => selectedOptionIds?.includes(id)).map(({ label }) => label);
  return [...labels, customReply].filter(Boolean).join(", ");
}
