// Characters as CommonMark reads them: escapes, character references and blanks.

export const ESCAPE = /\\[!-/:-@[-`{-~]/;
export const REFERENCE = /&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|[a-zA-Z][a-zA-Z\d]{1,31});/;
const ENCODED = new RegExp(`${ESCAPE.source}|${REFERENCE.source}`, "g");

/**
 * Replaces backslash escapes and character references with what they stand for.
 * @param {string} text
 */
export const decode = (text) => text.replace(ENCODED, (code) => (code[0] === "\\" ? code[1] : code[1] === "#" ? numbered(code) : named(code)));

/** @param {string} reference */
function numbered(reference) {
  const point = Number(`0${reference.slice(2, -1)}`);
  const valid = point > 0 && point <= 0x10ffff && (point < 0xd800 || point > 0xdfff);
  return valid ? String.fromCodePoint(point) : "\ufffd";
}

/**
 * The page may not parse HTML, but WebVTT has the same 2,000 names. None stands for more than two
 * characters, so anything longer is an unknown name, or one that only begins like a known one.
 * @param {string} reference
 */
function named(reference) {
  const text = new VTTCue(0, 0, reference).getCueAsHTML().textContent ?? "";
  return [...text].length <= 2 ? text : reference;
}

/**
 * Where the run of `characters` that ends at `end` begins. A pattern such as / +$/ would take quadratic time.
 * @param {string} text @param {string} characters @param {number} [end]
 */
export function runStart(text, characters, end = text.length) {
  while (end > 0 && characters.includes(text[end - 1])) end--;
  return end;
}

/**
 * Unlike String.trim, it leaves no-break spaces.
 * @param {string} text
 */
export const trim = (text) => text.slice(0, runStart(text, " \t\n")).replace(/^[ \t\n]+/, "");

/**
 * Matches a sticky or global pattern from a position on.
 * @param {RegExp} pattern @param {string} text @param {number} at
 */
export function matchAt(pattern, text, at) {
  pattern.lastIndex = at;
  return pattern.exec(text);
}
