// Brings elements in line with a tree. What has not changed stays, and with it the reader's selection, focus and half-made click.

/** @import { Branch, Tree } from "./tree.js" */

/**
 * @param {Element} parent
 * @param {ChildNode | null} node The first of the children that show `before`. They reach to the parent's end.
 * @param {Tree[]} before @param {Tree[]} after
 */
export function patch(parent, node, before, after) {
  for (let i = 0; i < Math.max(before.length, after.length); i++) {
    const [old, tree, next] = [before[i], after[i], node?.nextSibling ?? null];
    if (!node) parent.append(create(tree));
    else if (tree === undefined) node.remove();
    else if (typeof old === "string" && typeof tree === "string") patchText(/** @type {Text} */ (node), old, tree);
    else if (typeof old !== "string" && typeof tree !== "string" && old.tag === tree.tag) patchElement(/** @type {Element} */ (node), old, tree);
    else node.replaceWith(create(tree));
    node = next;
  }
}

/** @param {Tree} tree */
function create(tree) {
  if (typeof tree === "string") return tree;
  const element = document.createElement(tree.tag);
  patchElement(element, { attributes: {}, children: [] }, tree);
  return element;
}

/** @param {Element} element @param {Pick<Branch, "attributes" | "children">} old @param {Branch} tree */
function patchElement(element, old, tree) {
  for (const name in { ...old.attributes, ...tree.attributes }) {
    const value = tree.attributes[name];
    if (value === old.attributes[name]) continue;
    if (value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  patch(element, element.firstChild, old.children, tree.children);
}

/** @param {Text} node @param {string} old @param {string} text */
function patchText(node, old, text) {
  if (old === text) return;
  let same = 0;
  while (old[same] === text[same]) same++;
  node.replaceData(same, old.length, text.slice(same));
}
