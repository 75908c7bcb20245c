// Buttons and the parts of forms.

import { h } from "../lib/dom.js";
import { param, setParams } from "../lib/route.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../lib/dom.js").Props} Props */
/** @typedef {[value: string, label: string][]} Choices */

/**
 * With a reason in `refusal` a button does nothing, but still takes the focus and tells why.
 * @param {string} label
 * @param {() => unknown} action
 * @param {{icon?: import("./icons.js").IconName, kind?: "primary" | "danger" | "quiet", iconOnly?: boolean, refusal?: string}} options
 */
export function button(label, action, { icon: name, kind, iconOnly, refusal } = {}) {
  const props = {
    type: "button",
    class: kind,
    title: refusal || ((iconOnly || (name && kind === "quiet")) && label), // where the label may be hidden
    "aria-disabled": refusal ? true : null,
    onclick: () => refusal || action(),
  };
  return iconOnly && name
    ? h("button.square", { ...props, "aria-label": label }, icon(name))
    : h("button", props, name && icon(name), label);
}

/**
 * @param {string} label
 * @param {Child} control
 * @param {Child} [hint]
 */
export const field = (label, control, hint) => h("label.field", h("span.label", label), control, hint && h("span.hint", hint));

/**
 * The props of a control whose text is a field of the form.
 * @param {Record<string, string>} form
 * @param {string} name
 * @returns {Props}
 */
export const bound = (form, name) => ({
  name,
  value: form[name],
  autocomplete: "off",
  autocapitalize: "off",
  spellcheck: "false",
  oninput: (/** @type {Event} */ event) => (form[name] = valueOf(event)),
});

/** @param {Event} event */
export const valueOf = (event) => /** @type {HTMLInputElement} */ (event.target).value;

/**
 * @param {Props} props
 * @param {Choices} choices
 */
export const select = (props, choices) => h("select", props, choices.map(([value, label]) => h("option", { value }, label)));

/**
 * @param {number} partitions
 * @returns {Choices}
 */
export const partitionChoices = (partitions) => Array.from({ length: partitions }, (_, p) => [String(p), `Partition ${p}`]);

/**
 * A few choices side by side.
 * @param {string} label
 * @param {Choices} choices
 * @param {string} current
 * @param {(value: string) => void} choose
 */
export const segmented = (label, choices, current, choose) =>
  h("div.segmented", { role: "group", "aria-label": label },
    choices.map(([value, text]) => h("button", { type: "button", "aria-pressed": value === current, onclick: () => choose(value) }, text)));

/**
 * A box whose text is the URL's parameter "q".
 * @param {string} label
 */
export function searchBox(label) {
  const oninput = (/** @type {Event} */ event) => setParams({ q: valueOf(event), page: "" });
  return h("div.search", icon("search"),
    h("input", { type: "search", placeholder: label, "aria-label": label, value: param("q"), oninput }));
}

/**
 * The rows that the search box admits.
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => string} textOf
 */
export function searched(rows, textOf) {
  const wanted = param("q").trim().toLowerCase();
  return rows.filter((row) => textOf(row).toLowerCase().includes(wanted));
}
