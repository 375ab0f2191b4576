// Starts the console: signs in and out, and opens the conversation that the address names.

import { Api, DELETED, messageOf } from "../client.js";
import { addressed, addressOf, SOCKET_PATH } from "./address.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { Credentials, reachOf } from "./credentials.js";
import { find } from "./dom.js";
import { List } from "./list.js";
import { showState } from "./status.js";

const dialog = find("dialog", "sign-in");
const field = find("input", "credential");
const credentials = new Credentials(leave);
const api = new Api(SOCKET_PATH, () => credentials.ticket);
const composer = new Composer({ submit: (draft) => conversation?.submit(draft), stop: () => conversation?.stop() });
const list = new List(api, { open: go, deleted: (id) => id === addressed() && open("") });
/** @type {Conversation | undefined} */
let conversation;
let openings = 0;

// Takes the credential out of the fragment, before anything can bookmark or share it.
function start() {
  const fragment = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")); // tokens may hold a plus
  const [token, ticket] = [fragment.get("token"), fragment.get("ticket")];
  history.replaceState(null, "", addressOf(fragment.get("conversation") ?? (ticket ? "" : addressed())));
  const credential = token || ticket;
  if (ticket && reachOf(ticket)) credentials.keep(ticket);
  else if (credential) return signIn(credential);
  return credentials.ticket ? open(addressed()) : askToSignIn("");
}

/** @param {string} credential */
async function signIn(credential) {
  const submit = find("button", "sign-in-submit");
  submit.disabled = true;
  try {
    await credentials.signIn(credential.trim());
    open(credentials.reach === "one" ? "" : addressed());
  } catch (error) {
    askToSignIn(messageOf(error));
  }
  submit.disabled = false;
}

/** @param {string} reason */
function askToSignIn(reason) {
  close();
  list.stop();
  showState("closed");
  find("p", "sign-in-reason").textContent = reason;
  if (!dialog.open) dialog.showModal();
  field.select();
}

/** @param {string} id Empty for a new conversation. */
function go(id) {
  if (addressed() && id !== addressed()) history.pushState(null, "", addressOf(id)); // Back returns to this one
  open(id);
}

/** @param {string} id Empty for a new conversation, or a guest's only one. */
async function open(id) {
  close();
  showState("connecting");
  dialog.close();
  field.value = "";
  const [opening, { reach }] = [openings, credentials];
  document.body.dataset.reach = reach;
  if (reach === "one") list.stop();
  // An owner's conversation is stored as soon as it is opened, so each visit would leave an empty one.
  if (!id && reach === "own") id = await list.findEmpty();
  if (opening !== openings) return;
  let connections = 0;
  const enter = (/** @type {string} */ known) => {
    history.replaceState(null, "", addressOf(known));
    if (reach !== "one") list.show(known, reach === "all");
  };
  enter(id);
  conversation = new Conversation(id, composer, api, {
    ticket: () => (connections++ ? credentials.renew() : credentials.ticket),
    greeted: enter,
    changed: () => list.refreshSoon(),
    ended,
  });
  composer.focus();
}

function close() {
  openings++;
  conversation?.close();
}

/** @param {string} reason @param {number} [code] */
function ended(reason, code) {
  if (code === DELETED) list.refreshSoon();
  if (code === 403) reason = `This conversation cannot be opened. ${reason}`;
  if (code === 401) {
    if (credentials.reach === "all") return askToSignIn(`${reason} Sign in again to carry on.`);
    list.stop();
    reason = "This link has expired or been withdrawn. Ask for a new one to carry on.";
  }
  showState("closed", reason);
}

/** Signs this tab out, and loads the page afresh so that nothing is left on it. */
function leave() {
  close();
  credentials.forget();
  setTimeout(() => {
    composer.clear(); // after closing has put back what was unsent
    location.replace(location.pathname);
  });
}

find("form", "sign-in-form").onsubmit = (event) => {
  event.preventDefault();
  signIn(field.value);
};
dialog.oncancel = () => false; // there is nothing to use behind it
find("button", "new").onclick = () => go("");
find("button", "sign-out").onclick = () => {
  list.forgetRead();
  credentials.signOutOtherTabs();
  leave();
};
const inUse = new AbortController();
addEventListener("beforeunload", (event) => (conversation?.sending || composer.hasAttachments) && event.preventDefault(), { signal: inUse.signal });
addEventListener("popstate", start, { signal: inUse.signal }); // also fires when a link is pasted into this tab

// The back/forward cache keeps a page as it was, and would bring it back signed in after a sign-out.
addEventListener("pagehide", () => (document.body.hidden = true));
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  inUse.abort();
  close();
  list.stop();
  location.reload();
});
start();
