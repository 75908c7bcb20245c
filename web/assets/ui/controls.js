// This module has buttons and form controls.

import { h } from "../lib/dom.js";
import { param, setParams } from "../lib/route.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../lib/dom.js").Props} Props */
/** @typedef {[value: string, label: string][]} Choices */

/**
 * Returns a button. If `disabledReason` is not empty, the button does nothing when clicked, but it can still be
 * focused and shows the reason as its tooltip.
 * @param {string} label
 * @param {() => unknown} action
 * @param {{icon?: import("./icons.js").IconName, kind?: "primary" | "danger" | "quiet", iconOnly?: boolean, disabledReason?: string}} options
 */
export function button(label, action, { icon: name, kind, iconOnly, disabledReason } = {}) {
  const props = {
    type: "button",
    class: kind,
    title: disabledReason || ((iconOnly || (name && kind === "quiet")) && label), // icon and quiet buttons may hide their label
    "aria-disabled": disabledReason ? true : null,
    onclick: () => disabledReason || action(),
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
 * Returns the props that bind a form control to `form[name]`: the control shows that value, and updates it on input.
 * @param {Record<string, string>} form
 * @param {string} name
 * @returns {Props}
 */
export const bindField = (form, name) => ({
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
 * Returns a drop-down list. Its options are keyed, so the same one stays selected when others are added before it.
 * @param {Props} props
 * @param {Choices} choices
 */
export const select = (props, choices) => h("select", props, choices.map(([value, label]) => h("option", { key: value, value }, label)));

/**
 * @param {number} partitions
 * @returns {Choices}
 */
export const partitionChoices = (partitions) => Array.from({ length: partitions }, (_, p) => [String(p), `Partition ${p}`]);

/**
 * @param {string[]} names
 * @returns {Choices}
 */
export const topicChoices = (names) => [["", "Choose a topic"], ...names.map((name) => /** @type {[string, string]} */ ([name, name]))];

/**
 * Returns a segmented control: a row of buttons, of which the one for `current` is shown as pressed.
 * @param {string} label
 * @param {Choices} choices
 * @param {string} current
 * @param {(value: string) => void} choose
 */
export const segmented = (label, choices, current, choose) =>
  h("div.segmented", { role: "group", "aria-label": label },
    choices.map(([value, text]) => h("button", { type: "button", "aria-pressed": value === current, onclick: () => choose(value) }, text)));

/**
 * Returns a search box that stores its text in the URL's parameter "q".
 * @param {string} label
 */
export function searchBox(label) {
  const oninput = (/** @type {Event} */ event) => setParams({ q: valueOf(event), page: "" });
  return h("div.search", icon("search"),
    h("input", { type: "search", placeholder: label, "aria-label": label, value: param("q"), oninput }));
}

/**
 * Returns the rows whose text contains the search box's text, ignoring case.
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => string} textOf
 */
export function filterBySearch(rows, textOf) {
  const wanted = param("q").trim().toLowerCase();
  return rows.filter((row) => textOf(row).toLowerCase().includes(wanted));
}
