// Texts that take a careless Markdown parser quadratic time or all of its stack, and how the console's time grows with them.

import { Prose } from "../../../../gateway/console/web/console/prose.js";

/** @param {string} unit @param {number} size */
const fill = (unit, size) => unit.repeat(size / unit.length);

/** @param {number} size @param {(n: number) => string} piece */
function series(size, piece) {
  let text = "";
  for (let n = 1; text.length < size; n++) text += piece(n);
  return text;
}

const RUNS = [
  "> ", "- ", "- a\n", "> a\n", "a\n\n", "[", "a]", "![[]()", "[ (](", "[a](b", "[a](<b", '[a](b "', "[a](b (", "*a ", "a_ ", "*a_ ", "[ a_", "a**b c* ", "~~a ",
  "\\``", "&a", "&amp;", "<a:", "<a@", "a_", "a.", "a@", "_www.", "[http://a]", "http://a[", "[a]: b\n", "[a]: b c\n\n", "a|b\n", "a|b\n-|-|-\n", "[a]: b\n=\n",
];
/** @type {[string, string, string][]} What comes before a run, its unit, and what comes after. */
const FRAMED = [
  ["a", " ", "b"], ["# a", " ", "b"], ["# a", " #", "b"], ["", "`", "a`"], ["", "* ", "a"], ["a\n", "-", " a"], ["a|b\n", "-", " a"], ["```\n", "a\n", ""],
  ["http://a", ")", ""], ["http://a", "&a;", ""], ["a|b\n-|-\n", "c|d\n", ""], ["[a]: b\n\n", "[a]\n\n", ""], ['[a]: b "', "c\n", ""],
];
/** @type {[string, string][]} */
const NESTED = [["*a **a ", " a** a*"], ["*", "a*"], ["[", "]"], ["![", "](a)"], ["[*a ", " a*](b)"], ["> ", "\na"], ["- ", "\n"], ["[", "[a](b)"]];

/** @type {Record<string, (size: number) => string>} */
export const TEXTS = {
  ...Object.fromEntries(RUNS.map((unit) => [unit, (/** @type {number} */ size) => fill(unit, size)])),
  ...Object.fromEntries(FRAMED.map(([head, unit, end]) => [`${head}${unit}…${end}`, (/** @type {number} */ size) => head + fill(unit, size) + end])),
  ...Object.fromEntries(NESTED.map(([open, close]) => [`${open}…${close}`, (/** @type {number} */ size) => `${fill(open, size / 2)}a${fill(close, size / 2)}`])),
  "ever more backticks": (size) => series(size, (n) => `a${"`".repeat(n)}`),
  "ever deeper lists": (size) => series(size, (n) => `${"  ".repeat(n)}- a\n`),
  "many definitions": (size) => series(size / 2, (n) => `[${n}]: a\n`) + series(size / 2, (n) => `[${n}] `),
  "a long definition, used often": (size) => `[a]: ${fill("b", size / 2)}\n\n${fill("[a]", size / 2)}`,
  "a wide table of short rows": (size) => `${fill("a|", size / 4)}\n${fill("-|", size / 4)}\n${fill("a\n", size / 2)}`,
};

/** @param {string} text */
export const whole = (text) => new Prose().set(text).node;

/**
 * Streams a text by a made-up clock. That skips the fixed part of each wait, or a small text would be painted only once.
 * @param {string} text
 */
export function streamed(text) {
  const [CHARS_PER_MS, realTimeout, prose] = [200, setTimeout, new Prose()];
  let [now, due, fixed] = [0, Infinity, 0];
  Reflect.set(globalThis, "setTimeout", (/** @type {unknown} */ _, /** @type {number} */ delay) => ((due = now + delay - (fixed ||= delay)), -1));
  for (; now * CHARS_PER_MS < text.length; now++) {
    prose.append(text.slice(now * CHARS_PER_MS, (now + 1) * CHARS_PER_MS));
    if (now >= due) prose.paint();
  }
  prose.paint();
  Reflect.set(globalThis, "setTimeout", realTimeout);
  return prose.node;
}

/**
 * How much longer one large text takes than ten that are a tenth of its size: 1 for linear growth, and 10 for quadratic.
 * @param {string} name @param {(text: string) => void} show @param {number} size Of the small text.
 */
export function growth(name, show, size) {
  /** @param {string} text @param {number} times */
  function time(text, times) {
    const start = performance.now();
    for (let i = 0; i < times; i++) show(text);
    return performance.now() - start + 1; // the clock is coarse
  }
  const make = TEXTS[name];
  let [small, large] = [Infinity, Infinity];
  for (let attempt = 0; attempt < 5; attempt++) {
    small = Math.min(small, time(make(size), 10));
    large = Math.min(large, time(make(10 * size), 1));
  }
  return large / small;
}
