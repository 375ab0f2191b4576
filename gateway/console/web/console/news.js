// Tells of a reply, question or message: to a screen reader, to a reader who has scrolled up, and in the title of a hidden tab.

import { el, find } from "./dom.js";
import { pointToNews } from "./scroller.js";

const KEPT_ANNOUNCEMENTS = 5;
const ANNOUNCED_CHARS = 2000;

let name = document.title;
let unseen = 0;

/**
 * The transcript is not a live region, as every token would interrupt.
 * @param {string} text
 */
export function announce(text) {
  const announcer = find("div", "announcer");
  if (announcer.childElementCount >= KEPT_ANNOUNCEMENTS) announcer.firstElementChild?.remove();
  announcer.append(el("p", {}, text.slice(0, ANNOUNCED_CHARS)));
  pointToNews();
  unseen++;
  showTitle();
}

/** @param {string} [newName] */
export function showTitle(newName = name) {
  name = newName;
  if (!document.hidden) unseen = 0;
  document.title = unseen ? `(${unseen}) ${name}` : name;
}

document.addEventListener("visibilitychange", () => showTitle());
