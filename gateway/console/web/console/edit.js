// The dialog that renames or deletes a conversation.

import { messageOf } from "../client.js";
import { find } from "./dom.js";

const dialog = find("dialog", "edit");
const [naming, confirming] = [find("form", "rename"), find("form", "confirm")];
const field = find("input", "title");
const problem = find("p", "edit-problem");

/** @param {string} title @param {{rename: (title: string) => Promise<void>, delete: () => Promise<void>}} actions */
export function edit(title, actions) {
  field.value = title;
  find("strong", "doomed").textContent = title || "Untitled";
  naming.onsubmit = (event) => submit(event, () => actions.rename(field.value));
  confirming.onsubmit = (event) => submit(event, actions.delete);
  show(naming);
  dialog.showModal();
  field.select();
}

/** @param {HTMLFormElement} form */
function show(form) {
  for (const each of [naming, confirming]) each.hidden = each !== form;
  problem.textContent = "";
}

/** @param {SubmitEvent} event @param {() => Promise<void>} action */
async function submit(event, action) {
  event.preventDefault();
  if (dialog.ariaBusy) return;
  dialog.ariaBusy = "true";
  await action().then(() => dialog.close(), (error) => (problem.textContent = messageOf(error)));
  dialog.ariaBusy = null;
}

find("button", "delete").onclick = () => {
  show(confirming);
  find("button", "keep").focus();
};
for (const id of ["keep", "cancel"]) find("button", id).onclick = () => dialog.close();
