// The pickers for the model and its effort. A choice is kept, and applies whenever it is on offer.

import { el, find } from "./dom.js";
import { stored } from "./storage.js";

/** @import { Hello } from "../client.js" */

const ALL_EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"];

const model = find("select", "model");
const effort = find("select", "effort");
const saved = stored("sessionStorage", "choices", { model: "", effort: "" });
const wanted = { ...saved.read() };
/** @type {Map<string, string[]>} */
let efforts = new Map();

/** The model and effort that were picked, where they differ from the agent's defaults. */
export const choices = () => ({ model: model.selectedIndex > 0 ? model.value : undefined, effort: effort.value || undefined });

/** @param {Hello} hello */
export function offerModels(hello) {
  efforts = new Map(Object.entries(hello.efforts ?? {}));
  model.replaceChildren(...options(hello.models, wanted.model));
  model.hidden = hello.models.length === 0;
  offerEfforts();
}

function offerEfforts() {
  const levels = efforts.get(model.value) ?? ALL_EFFORTS;
  effort.replaceChildren(el("option", { value: "" }, "Auto effort"), ...options(levels, wanted.effort));
  effort.hidden = levels.length === 0;
}

/** @param {string[]} values @param {string} picked */
const options = (values, picked) => values.map((value) => el("option", { value, selected: value === picked }, value));

model.onchange = () => {
  saved.write(Object.assign(wanted, { model: model.value }));
  offerEfforts();
};
effort.onchange = () => saved.write(Object.assign(wanted, { effort: effort.value }));
