// The rows of a GFM table.

import { trim } from "./text.js";

// A browser lays out rows times columns, however few cells were written.
const MAX_COLUMNS = 100;

/** @param {string} row */
export function cells(row) {
  const all = trim(row).split(/(?<!\\)\|/);
  if (all[0] === "") all.shift();
  if (all.at(-1) === "") all.pop();
  return all.map((cell) => trim(cell).replaceAll("\\|", "|"));
}

/**
 * Each column's alignment, if the two lines begin a table.
 * @param {string} header @param {string} delimiter
 */
export function columns(header, delimiter) {
  if (!/^(?!-[ \t])[-:| \t]+$/.test(delimiter) || !header.includes("|")) return undefined;
  const marks = cells(delimiter);
  const fits = marks.length > 0 && marks.length <= MAX_COLUMNS && marks.length === cells(header).length;
  if (!fits || !marks.every((mark) => /^:?-+:?$/.test(mark))) return undefined;
  return marks.map((mark) => (mark.endsWith(":") ? (mark[0] === ":" ? "center" : "right") : mark[0] === ":" ? "left" : undefined));
}
