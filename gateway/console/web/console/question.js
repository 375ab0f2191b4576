// The card for the agent's questions: those answered so far, and buttons for the active one.

import { button, el } from "./dom.js";

/** @import { Answer, Ask, Option, Question } from "../client.js" */

/** @type {Record<string, string>} */
const ENDINGS = { expired: "This question expired.", cancelled: "This question was withdrawn." };

/**
 * @param {Ask} ask
 * @param {(answer: Answer) => void} onAnswer
 */
export function questionCard(ask, onAnswer) {
  const card = el("section", { className: `question ${ask.status === "pending" ? "pending" : "settled"}`, ariaLabel: "Question" });
  if (ask.message) card.append(el("p", {}, ask.message));
  for (const [i, question] of ask.questions.entries()) {
    const answer = ask.answers?.find(({ questionId }) => questionId === question.id);
    if (!answer && i > ask.activeQuestionIndex) break;
    const position = ask.questions.length > 1 ? ` (${i + 1} of ${ask.questions.length})` : "";
    const legend = el("legend", {}, el("span", "label", (question.header ?? "Question") + position), question.question);
    const group = card.appendChild(el("fieldset", {}, legend));
    if (answer) group.append(el("p", "answer", chosen(question, answer)));
    else if (ask.status === "pending") group.append(...choices(question, onAnswer));
  }
  if (Object.hasOwn(ENDINGS, ask.status)) card.append(el("p", "hint", ENDINGS[ask.status]));
  return card;
}

/** @param {Question} question @param {Answer} answer */
function chosen({ options }, { selectedOptionIds, customReply }) {
  const labels = options.filter(({ id }) => selectedOptionIds?.includes(id)).map(({ label }) => label);
  return [...labels, customReply].filter(Boolean).join(", ");
}

/** @param {Question} question @param {(answer: Answer) => void} onAnswer */
function choices({ id: questionId, options, multiSelect }, onAnswer) {
  /** @type {Set<string>} */
  const selected = new Set();
  const confirm = button("Confirm", () => onAnswer({ questionId, selectedOptionIds: [...selected] }), "primary");
  confirm.disabled = true;

  /** @param {Option} option */
  function choice({ id, label, description }) {
    const text = el("span", {}, el("strong", {}, label), el("small", {}, description ?? ""));
    if (!multiSelect) return button(text, () => onAnswer({ questionId, selectedOptionIds: [id] }), "option");
    const onchange = () => {
      if (!selected.delete(id)) selected.add(id);
      confirm.disabled = selected.size === 0;
    };
    return el("label", "option", el("input", { type: "checkbox", onchange }), text);
  }

  const footer = el("div", "actions", el("p", "hint spacer", "Or type your own answer below."));
  if (multiSelect) footer.append(confirm);
  return [el("div", "options", ...options.map(choice)), footer];
}
