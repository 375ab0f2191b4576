// Starts the console: signs in, and opens the conversation that the address names.

import { messageOf } from "../client.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { Credentials } from "./credentials.js";
import { find } from "./dom.js";

const dialog = find("dialog", "sign-in");
const field = find("input", "credential");
const credentials = new Credentials();
/** @type {Conversation | undefined} */
let conversation;
let wantsNew = false; // the sign-in form is open on the way to a new conversation

const composer = new Composer({ submit: (draft) => conversation?.submit(draft), stop: () => conversation?.stop() });

const addressed = () => new URLSearchParams(location.search).get("conversation") ?? "";
const addressOf = (/** @type {string} */ id) => (id ? `?${new URLSearchParams({ conversation: id })}` : location.pathname);

// Takes the credential out of the fragment, before anything can bookmark or share it.
function start() {
  const fragment = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")); // tokens may hold a plus
  const [token, ticket] = [fragment.get("token"), fragment.get("ticket")];
  history.replaceState(null, "", addressOf(fragment.get("conversation") ?? (ticket ? "" : addressed())));
  wantsNew = false;
  if (ticket) credentials.useTicket(ticket);
  if (token) signIn(token);
  else if (credentials.canOpen(addressed())) open(addressed());
  else askToSignIn("");
}

/** @param {string} credential */
async function signIn(credential) {
  const submit = find("button", "sign-in-submit");
  submit.disabled = true;
  try {
    if ((await credentials.signIn(credential.trim())) === "ticket") open("");
    else if (wantsNew || !addressed()) openNew();
    else open(addressed());
  } catch (error) {
    askToSignIn(messageOf(error), wantsNew);
  }
  submit.disabled = false;
}

/** @param {string} id Empty for the ticket's own conversation. */
function open(id) {
  dialog.close();
  field.value = "";
  conversation?.close();
  conversation = new Conversation(id, composer, {
    ticket: () => credentials.ticket(id),
    accepted(hello) {
      id = hello.conversation_id;
      credentials.accepted(hello);
      history.replaceState(null, "", addressOf(id));
    },
    refused: (reason) => askToSignIn(`${reason} Sign in again to carry on.`),
  });
  composer.focus();
}

function openNew() {
  const id = credentials.newConversation();
  if (!id) return askToSignIn("A new conversation needs the token.", true);
  if (addressed()) history.pushState(null, "", addressOf(id)); // Back returns to the old one
  open(id);
}

/** @param {string} reason @param {boolean} [forNew] The open conversation goes on, so the form can be dismissed. */
function askToSignIn(reason, forNew = false) {
  wantsNew = forNew;
  if (!forNew) conversation?.close();
  find("p", "sign-in-reason").textContent = reason;
  find("button", "sign-in-cancel").hidden = !forNew;
  dialog.setAttribute("closedby", forNew ? "closerequest" : "none");
  if (!dialog.open) dialog.showModal();
  field.select();
}

find("form", "sign-in-form").onsubmit = (event) => {
  event.preventDefault();
  signIn(field.value);
};
dialog.oncancel = () => wantsNew;
find("button", "sign-in-cancel").onclick = () => dialog.close();
find("button", "new").onclick = openNew;
find("button", "sign-out").onclick = () => {
  conversation?.close();
  credentials.signOut();
  setTimeout(() => {
    composer.clear(); // after closing has put back what was unsent
    location.replace(location.pathname);
  });
};
addEventListener("beforeunload", (event) => (conversation?.sending || composer.hasAttachments) && event.preventDefault());
addEventListener("popstate", start); // also fires when a link is pasted into this tab
start();
