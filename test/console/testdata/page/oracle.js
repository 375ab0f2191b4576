// Compares the console's Markdown with other people's HTML, after taking out what the console does differently on purpose.

import MarkdownIt from "markdown-it";
import { Prose } from "../../../../gateway/console/web/console/prose.js";

/** @param {boolean} linkify */
function oracle(linkify) {
  const markdown = new MarkdownIt({ xhtmlOut: true, linkify });
  markdown.validateLink = () => true;
  markdown.normalizeLink = markdown.normalizeLinkText = (url) => url;
  return markdown;
}
const [strict, linkifying] = [oracle(false), oracle(true)];

const BLOCK = /^(?:p|h\d|hr|pre|ul|ol|li|blockquote|table|thead|tbody|tr|th|td)$/;
const percentDecoded = (/** @type {string} */ url) => url.replace(/(?:%[\dA-F]{2})+/g, (run) => decodeURIComponent(run));

/**
 * Writes a node out in one form, whether it is the console's or the other side's.
 * @param {Node} node @param {boolean} autolinks Whether a link that is its own label counts.
 * @returns {string}
 */
function outline(node, autolinks) {
  if (!(node instanceof Element)) return (node.nodeValue ?? "").replaceAll("<", "&lt;");
  const tag = node.localName;
  const get = (/** @type {string} */ name) => node.getAttribute(name) ?? "";
  const content = () => [...node.childNodes].map((child) => outline(child, autolinks)).join("");
  if (node.matches("figure, pre")) {
    const language = node.querySelector("span")?.textContent ?? node.querySelector("code")?.getAttribute("class")?.replace("language-", "");
    return `<pre ${language ?? ""}>${JSON.stringify(node.querySelector("code")?.textContent)}</pre>`;
  }
  if (node.matches("a, img")) {
    const label = tag === "img" ? get("alt").replaceAll("<", "&lt;") : content();
    const address = percentDecoded(get("href") || get("src") || (node.getAttribute("data-address") ?? (get("rel") && node.textContent)));
    const own = ["", "http://", "mailto:"].some((scheme) => address === percentDecoded(scheme + node.textContent));
    return node.parentElement?.closest("a") || (own && !autolinks && tag === "a") ? label : `<a ${address} "${get("title").replaceAll("\n", " ")}">${label}</a>`;
  }
  if (tag === "input") return node.hasAttribute("checked") ? "[x] " : "[ ] ";
  if (node.matches("div, .prose :not(.loose) > li > p")) return content();
  if (tag === "td" && [node, ...siblingsAfter(node)].every((cell) => !cell.hasChildNodes())) return "";
  const detail = tag === "ol" ? get("start") || "1" : /left|center|right/.exec(get("style") + get("class"))?.[0];
  return `<${tag}${detail ? ` ${detail}` : ""}>${content()}</${tag}>`;
}

/** @param {Element} element */
function* siblingsAfter(element) {
  for (let next = element.nextElementSibling; next; next = next.nextElementSibling) yield next;
}

/** @param {string} html */
function parse(html) {
  const root = new DOMParser().parseFromString(`<div>${html}</div>`, "application/xml").documentElement;
  const isBlock = (/** @type {Node | null} */ node) => node instanceof Element && BLOCK.test(node.localName);
  for (const element of root.querySelectorAll("*")) {
    const [before, after] = [element.previousSibling, element.nextSibling];
    if (after instanceof Text && (isBlock(element) || element.localName === "br")) after.data = after.data.replace(/^\n/, "");
    if (element.localName === "blockquote" && element.childElementCount === 0) element.replaceChildren();
    if (before instanceof Text && isBlock(element)) before.data = before.data.replace(/\n$/, "");
  }
  return root;
}

/**
 * Describes how the console's rendering differs from some HTML, if it does.
 * @param {string} markdown @param {string} html @param {boolean} [autolinks]
 */
function differs(markdown, html, autolinks = false) {
  const [got, want] = [new Prose().set(markdown).node, parse(html)].map((node) => outline(node, autolinks));
  return got === want ? [] : [`${JSON.stringify(markdown)}\n   got ${JSON.stringify(got)}\n  want ${JSON.stringify(want)}`];
}

/** @param {string} markdown */
export const differsFromOracle = (markdown) => differs(markdown, strict.render(markdown));

/** @param {string} markdown */
export const differsInAutolinks = (markdown) => differs(markdown, linkifying.render(markdown), true);

/**
 * An example with raw HTML is held to what markdown-it makes of it with HTML turned off.
 * @param {{markdown: string, html: string}[]} examples
 */
export function differFromSpec(examples) {
  const withHtml = new MarkdownIt({ html: true });
  return examples.flatMap((example) => {
    const [markdown, html] = [example.markdown, example.html].map((text) => text.replaceAll("→", "\t"));
    const raw = withHtml.parse(markdown, {}).some((block) => [block, ...(block.children ?? [])].some(({ type }) => type.startsWith("html_")));
    return raw ? differsFromOracle(markdown) : differs(markdown, html);
  });
}
