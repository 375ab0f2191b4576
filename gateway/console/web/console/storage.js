// Values that outlive a reload.

// Gateways under different prefixes of one host share its storage.
const SCOPE = `ttygate${location.pathname.slice(0, -1)}`;

/**
 * If the browser blocks storage, or it is full, the value reads as `empty`.
 * @template T
 * @param {"sessionStorage" | "localStorage"} area @param {string} name @param {T} empty
 */
export const stored = (area, name, empty) => ({
  /** @returns {T} */
  read() {
    try {
      return JSON.parse(window[area].getItem(`${SCOPE}.${name}`) ?? "null") ?? empty;
    } catch {
      return empty;
    }
  },
  /** @param {T} value */
  write(value) {
    try {
      window[area].removeItem(`${SCOPE}.${name}`);
      if (JSON.stringify(value) !== JSON.stringify(empty)) window[area].setItem(`${SCOPE}.${name}`, JSON.stringify(value));
    } catch {
      // blocked or full
    }
  },
});

/** Drops all that this tab has stored. */
export function forgetAll() {
  try {
    for (const key of Object.keys(sessionStorage)) if (key.startsWith(`${SCOPE}.`)) sessionStorage.removeItem(key);
  } catch {
    // blocked
  }
}
