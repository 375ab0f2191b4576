// Keeps the newest output in view, unless the reader has scrolled up or unfolded something.

import { find } from "./dom.js";

// Scrolling down to this near the end follows again, as a growing end is hard to hit.
const NEAR_PX = 48;
const scroller = find("main", "scroller");
const latest = find("button", "latest");
let following = true;
let lastTop = 0;

const hiddenBelow = () => Math.floor(scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight);

/** @param {boolean} wanted */
function follow(wanted) {
  following = wanted || hiddenBelow() <= 0;
  lastTop = scroller.scrollTop;
  latest.hidden = following;
  if (following) markNews(false);
  scroller.style.overflowAnchor = following ? "none" : ""; // the browser's corrections would look like the reader's scrolling
}

/** @param {boolean} news */
function markNews(news) {
  if (latest.classList.contains("primary") === news) return;
  latest.classList.toggle("primary", news);
  latest.textContent = news ? "New message" : "Jump to latest";
}

/** Tells a reader who has scrolled up that there is something new below. */
export const pointToNews = () => markNews(!following);

export function scrollToLatest() {
  scroller.scrollTop = scroller.scrollHeight;
  follow(true);
}

/**
 * Makes a change above an entry, which stays where it is on the screen. Browsers do not see to that at the very top, and Safari nowhere.
 * @param {Element} entry @param {() => void} change
 */
export function keepPlace(entry, change) {
  const { top } = entry.getBoundingClientRect();
  change();
  const moved = entry.getBoundingClientRect().top - top;
  if (moved) scroller.scrollTop += moved;
  lastTop = scroller.scrollTop;
}

scroller.addEventListener("scroll", () => follow(scroller.scrollTop >= lastTop && (following || hiddenBelow() < NEAR_PX)));
scroller.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("details:not([open]) > summary")) following = false;
});
latest.addEventListener("click", scrollToLatest);

const observer = new ResizeObserver(() => (following ? scrollToLatest() : follow(false)));
for (const box of [scroller, ...scroller.children]) observer.observe(box);
