// The images and files that go with the next message.

import { button, el, find } from "./dom.js";
import { size } from "./format.js";

/** @import { Limits } from "../client.js" */

/** @typedef {{name: string, mediaType: string, data: string, file: File}} Attachment */

const isImage = (/** @type {File} */ file) => /^image\/(?:png|jpeg|gif|webp)$/.test(file.type);
const base64Length = (/** @type {File} */ file) => Math.ceil(file.size / 3) * 4;

export class Attachments {
  /** @type {Attachment[]} */ #items = [];

  /**
   * Attaches a file, or throws to say why it cannot be sent.
   * @param {File} file @param {Limits} limits
   */
  async add(file, limits) {
    const [noun, most, maxBytes] = isImage(file) ? ["image", limits.images, (limits.imageBytes / 4) * 3] : ["file", limits.files, limits.fileBytes];
    if (file.size > maxBytes) {
      throw new Error(`${file.name} is ${size(file.size)}, and the limit for one ${noun} is ${size(maxBytes)}. Attach a smaller ${noun}.`);
    }
    const data = await readBase64(file);
    const files = [...this.#items.map((item) => item.file), file];
    if (files.filter((other) => isImage(other) === isImage(file)).length > most) {
      throw new Error(`A message takes up to ${most} ${noun}s. Send ${file.name} in the next one.`);
    }
    if (files.reduce((sum, other) => sum + base64Length(other), 0) > limits.messageBytes) {
      throw new Error(`${file.name} would make the message too large. Send it in the next one.`);
    }
    // Browsers know no type for most source and configuration files.
    this.items = [...this.#items, { name: file.name, mediaType: file.type || "text/plain", data, file }];
  }

  get items() {
    return this.#items;
  }

  set items(items) {
    this.#items = items;
    const chips = items.map((item) => {
      const remove = button("×", () => {
        this.items = items.filter((other) => other !== item);
        find("textarea", "text").focus();
      }, "quiet");
      remove.ariaLabel = `Remove ${item.name}`;
      return el("li", {}, preview(item), remove);
    });
    find("ul", "attachments").replaceChildren(...chips);
  }
}

/** @param {Attachment} attachment */
export function preview({ name, file }) {
  if (!isImage(file)) return el("span", "file-name", name);
  const src = URL.createObjectURL(file);
  const release = () => URL.revokeObjectURL(src);
  return el("img", { src, alt: name, onload: release, onerror: release });
}

/**
 * The `images` and `files` fields of an input frame.
 * @param {Attachment[]} attachments
 */
export function inputFields(attachments) {
  const images = attachments.filter(({ file }) => isImage(file)).map(({ mediaType, data }) => ({ mediaType, data }));
  const files = attachments.filter(({ file }) => !isImage(file)).map(({ name, mediaType, data }) => ({ name, mediaType, data }));
  return { images, files };
}

/** @param {File} file @returns {Promise<string>} */
function readBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} could not be read. Attach files, not folders.`));
    reader.readAsDataURL(file);
  });
}
