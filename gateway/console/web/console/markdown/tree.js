// The tree that Markdown is turned into: a description of elements, which is cheap to make and to compare.

/**
 * @typedef {object} Branch
 * @property {string} tag
 * @property {Record<string, string | undefined>} attributes
 * @property {Tree[]} children
 * @property {number} height
 *
 * @typedef {Branch | string} Tree
 */

// Well above what blocks alone can reach, and well below what overflows a stack.
const MAX_HEIGHT = 100;

/**
 * Makes a branch. If it would be too high, its content becomes plain text.
 * @param {string} tag @param {Branch["attributes"]} [attributes] @param {Tree[]} [content]
 * @returns {Branch}
 */
export function branch(tag, attributes = {}, content = []) {
  /** @type {Tree[]} */
  const children = [];
  let height = 1;
  for (const child of content) {
    if (typeof child !== "string") height = Math.max(height, child.height + 1);
    if (typeof child === "string" && typeof children.at(-1) === "string") children[children.length - 1] += child;
    else if (child) children.push(child);
  }
  return height > MAX_HEIGHT ? branch(tag, attributes, [plainText(children)]) : { tag, attributes, children, height };
}

/**
 * Adding strings does not copy them, as `join` would at every level.
 * @param {Tree[]} trees
 * @returns {string}
 */
export function plainText(trees) {
  let text = "";
  for (const tree of trees) text += typeof tree === "string" ? tree : tree.tag === "br" ? "\n" : plainText(tree.children);
  return text;
}
