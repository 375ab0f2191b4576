// Keeps the newest output in view, unless the reader has scrolled up or unfolded something.

import { find } from "./dom.js";

const SLACK_PX = 32;
const scroller = find("main", "scroller");
const latest = find("button", "latest");
let following = true;
let lastTop = 0;

const atEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < SLACK_PX;

function update() {
  if (following) scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
  following ||= atEnd();
  latest.hidden = following;
}

export function scrollToLatest() {
  following = true;
  update();
}

scroller.addEventListener("scroll", () => {
  if (atEnd()) following = true;
  else if (scroller.scrollTop < lastTop) following = false;
  lastTop = scroller.scrollTop;
  latest.hidden = following;
});
scroller.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("details:not([open]) > summary")) following = false;
});
latest.addEventListener("click", scrollToLatest);

const observer = new ResizeObserver(update);
for (const box of [scroller, ...scroller.children]) observer.observe(box);
