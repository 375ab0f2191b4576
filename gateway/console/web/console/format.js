// Numbers and times as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${compact.format(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} usd */
export const cost = (usd) => `$${usd.toFixed(usd < 1 ? 4 : 2)}`;

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${Math.round(bytes / 1024)} KiB` : `${+(bytes / 2 ** 20).toFixed(1)} MiB`;
}

const day = /** @type {const} */ ({ month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const [thisYear, otherYear] = [day, /** @type {const} */ ({ ...day, year: "numeric" })].map((options) => new Intl.DateTimeFormat(undefined, options));

/**
 * It always names the day, as a page may stay open past midnight.
 * @param {Date} date
 */
export const moment = (date) => (date.getFullYear() === new Date().getFullYear() ? thisYear : otherYear).format(date);

/** @param {Date} date */
export function age(date) {
  const minutes = Math.floor((Date.now() - date.getTime()) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h` : count(Math.floor(minutes / (24 * 60)), "day");
}

/**
 * Joins the facts that are known.
 * @param {unknown[]} items
 */
export const facts = (...items) => items.filter(Boolean).join(" · ");
