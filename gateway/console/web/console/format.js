// Numbers as people read them.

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

/**
 * Joins the facts that are known.
 * @param {unknown[]} items
 */
export const facts = (...items) => items.filter(Boolean).join(" · ");
