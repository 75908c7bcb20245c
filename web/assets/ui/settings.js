// This module shows and edits the settings of a topic or a queue, from a list that describes them.

import { h } from "../lib/dom.js";
import { asError } from "../lib/watch.js";
import { bindField, field, select } from "./controls.js";
import { muted } from "./parts.js";

/** @typedef {Record<string, string>} Form */

/**
 * @template T
 * @typedef {object} Setting
 * @property {string} name the field's name in the API
 * @property {string} label
 * @property {string} hint
 * @property {(text: string) => unknown} parse converts what the user typed to the field's value, or throws an error
 * @property {(subject: T) => string} text
 * @property {boolean} [expression] whether it is code, which gets a row of its own and is removed by clearing it
 * @property {import("./controls.js").Choices} [choices] the texts that it can have, if they are few; the first is the default
 */

/**
 * Returns the form values for the settings of `subject`, a topic or a queue. Without a subject, the values are empty.
 * @template T
 * @param {Setting<T>[]} settings
 * @param {T} [subject]
 * @returns {Form}
 */
export const settingsForm = (settings, subject) => Object.fromEntries(settings.map((s) => [s.name, subject ? s.text(subject) : ""]));

/**
 * Returns the settings that the user changed. Clearing a field changes nothing, unless it holds an expression.
 * @template T
 * @param {Setting<T>[]} settings
 * @param {Form} form
 * @param {Form} before
 */
export const changedSettings = (settings, form, before) =>
  settings.filter(({ name, expression }) => (expression || form[name].trim() !== "") && form[name].trim() !== before[name].trim());

/**
 * Returns the parsed values of the settings that the user changed. Unchanged settings are not sent, so they keep
 * following the broker's defaults.
 * @template T
 * @param {Setting<T>[]} settings
 * @param {Form} form
 * @param {Form} before
 */
export const parseChangedSettings = (settings, form, before = settingsForm(settings)) =>
  Object.fromEntries(changedSettings(settings, form, before).map(({ name, label, parse }) => {
    try {
      return [name, parse(form[name].trim())];
    } catch (error) {
      throw new Error(`${label}: ${asError(error).message}`);
    }
  }));

/**
 * @template T
 * @param {Setting<T>[]} settings
 * @param {Form} form
 * @param {string} placeholder says what an empty field means
 * @param {import("../lib/dom.js").Child} [more] other fields, which come first
 */
export const settingFields = (settings, form, placeholder, more) =>
  h("div.fields", more, settings.map(({ name, label, hint, expression, choices }) => {
    const bound = bindField(form, name);
    if (choices) return field(label, select({ ...bound, value: form[name] || choices[0][0] }, choices), hint);
    return field(label, expression ? h("textarea.mono", { ...bound, rows: 2, placeholder: "none" }) : h("input", { ...bound, placeholder }), hint);
  }));

/**
 * Returns a setting's label and content, as one row of the list that `facts` renders.
 * @param {string} label
 * @param {import("../lib/dom.js").Child} value
 * @param {string} hint
 * @returns {[string, import("../lib/dom.js").Child]}
 */
export const settingFact = (label, value, hint) => [label, [h("span.setting", value), muted(hint)]];

/**
 * @template T
 * @param {Setting<T>[]} settings
 * @param {T} subject
 */
export const settingFacts = (settings, subject) =>
  settings.map(({ label, text, hint, expression }) =>
    settingFact(label, expression ? (text(subject) ? h("code", text(subject)) : "none") : text(subject), hint));
