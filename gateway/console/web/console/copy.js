// Buttons that copy text.

import { button } from "./dom.js";

const CONFIRMATION_MS = 2000;

/** @param {Element} pressed @param {string} text */
export async function copy(pressed, text) {
  pressed.textContent = await navigator.clipboard.writeText(text).then(() => "Copied", () => "Not allowed");
  setTimeout(() => (pressed.textContent = "Copy"), CONFIRMATION_MS);
}

/** @param {string} text */
export function copyButton(text) {
  const node = button("Copy", () => copy(node, text), "quiet copy");
  return node;
}

document.documentElement.classList.toggle("no-clipboard", !navigator.clipboard); // absent without TLS
