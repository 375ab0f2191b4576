// The entries of the transcript that never change once they are made.

import { copyButton } from "./copy.js";
import { direction } from "./direction.js";
import { button, el } from "./dom.js";
import { cost, count, facts, moment, size } from "./format.js";
import { Prose } from "./prose.js";

/** @import { Part, Result, Usage } from "../client.js" */

/** @type {Record<string, string>} */
const FAILURES = {
  rejected: "Not run",
  error_agent: "The agent failed",
  error_provider: "The model's provider failed",
  error_max_steps: "The agent reached its step limit",
};

/** @param {string} [at] */
function time(at = "") {
  const date = new Date(at);
  return isNaN(date.getTime()) ? "" : el("time", { dateTime: at }, moment(date));
}

/**
 * The small print of an entry.
 * @param {(Node | string)[]} items
 */
const details = (...items) => el("div", "details", ...items.filter(Boolean));

/** @param {{text: string, attachments?: Node[], caption?: string, at?: string, retry?: Node}} message */
export function userBubble({ text, attachments = [], caption = "", at, retry }) {
  const words = el("p", { className: "text", dir: direction([text]) }, text);
  return el("section", { className: "user", ariaLabel: "User" }, ...attachments, words, details(caption && el("p", "hint", caption), time(at), retry ?? ""));
}

/** @param {string} status @param {string} reason */
export function failureText(status, reason) {
  if (status !== "aborted") return `${FAILURES[status] ?? status}: ${reason}`;
  return reason && reason !== "Cancelled." ? reason : "Stopped"; // any other reason is a sentence that says more
}

/** @param {string} status @param {string} reason */
export const failure = (status, reason) => el("p", status === "aborted" ? "note stopped" : "notice failure", failureText(status, reason));

/**
 * Something that came outside a turn's flow: a message, a reply that was owed, or the answer to a command.
 * @param {string} label @param {{text: string, status?: string, at?: string}} message @param {Node[]} [parts]
 */
export function card(label, { text, status = "ok", at }, parts = []) {
  const heading = details(el("p", "label", label), time(at), status === "ok" && text ? copyButton(text) : "");
  return el("section", "message", heading, status === "ok" ? new Prose().set(text).node : failure(status, text), ...parts);
}

/** @param {Part[] | undefined} parts @param {(id: string, name: string) => void} download */
export function partEntries(parts, download) {
  return (parts ?? []).flatMap(({ type, name = "file", sizeBytes = 0, reference, message = "" }) => {
    if (type === "failure") return /** @type {HTMLElement} */ (el("p", "notice warning", message));
    if (type !== "attachment" || !reference) return [];
    const label = el("span", {}, el("strong", {}, name), el("small", {}, facts("Download", size(sizeBytes))));
    return button(label, () => download(reference.id, name), "option file");
  });
}

/** @param {Usage} [usage] */
function tokensOf({ tokens } = {}) {
  return { read: tokens ? tokens.input + tokens.cacheRead + tokens.cacheCreation : 0, written: tokens?.output ?? 0 };
}

/**
 * The line that ends a turn.
 * @param {Result} result @param {Node} [retry]
 */
export function turnDetails(result, retry) {
  const { status, reply, model, steps, usage, at } = result;
  const { read, written } = tokensOf(usage);
  const flow = usage?.tokens && `${count(read, "token")} in, ${count(written, "token")} out`;
  const line = facts(model, steps > 1 && count(steps, "step"), flow, usage?.costUsd && cost(usage.costUsd));
  return details(retry ?? "", time(at), line && el("p", "usage", line), status === "ok" && reply ? copyButton(reply) : "");
}

/** @param {Usage} usage Of a whole conversation. */
export function totalText(usage) {
  const { read, written } = tokensOf(usage);
  return facts(read + written && count(read + written, "token"), usage.costUsd && cost(usage.costUsd));
}
