// The state of the connection in the header, and the banner that says what is wrong with it.

import { find } from "./dom.js";

const LABELS = { connecting: "Connecting", open: "Connected", watching: "Watching", down: "Agent down", reconnecting: "Reconnecting", closed: "Disconnected" };

/** @param {keyof typeof LABELS} state @param {string} [why] */
export function showState(state, why = "") {
  const connection = find("p", "connection");
  connection.dataset.state = state;
  connection.textContent = LABELS[state];
  find("p", "outage").textContent = why;
}
