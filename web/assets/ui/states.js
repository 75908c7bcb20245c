// This module renders notices, and the placeholders for content that is loading, is empty or failed to load.

import { errorCodeOf } from "../api/client.js";
import { h } from "../lib/dom.js";
import { link } from "../lib/route.js";
import { refresh } from "../lib/watch.js";
import { button } from "./controls.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */

/**
 * @param {"good" | "info" | "warn" | "bad"} tone
 * @param {Child[]} content
 */
export const notice = (tone, ...content) =>
  h("div.notice", { class: tone, role: tone === "bad" ? "alert" : "status" }, icon(tone), h("div", content));

/**
 * Capitalizes the first word of a message, because the broker's messages start in lower case.
 * @param {string} message
 */
export const capitalized = (message) => message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));

/**
 * Returns a broker's message as a sentence without the advice after its semicolon, which is meant for API callers.
 * @param {string} message
 */
export const withoutAdvice = (message) => capitalized(message.replace(/; .*/, "."));

/**
 * Renders an error as a notice. Lines after the first are shown preformatted, because they mark a position in a
 * filter and must stay aligned.
 * @param {Error} error
 */
export function errorNotice({ message }) {
  const [cause, ...spot] = message.split("\n");
  return notice("bad", capitalized(cause), spot.length > 0 && h("pre", spot.join("\n")));
}

/**
 * @param {import("./icons.js").IconName} name
 * @param {string} title
 * @param {Child} [text]
 * @param {Child} [action]
 */
export const emptyPlaceholder = (name, title, text, action) => h("div.empty", icon(name), h("h3", title), text && h("p", text), action);

export const loading = () => h("div.loading", { role: "status", "aria-label": "Loading" }, h("span"), h("span"), h("span"));

/**
 * Renders a "Not found" placeholder with a link back to a list.
 * @param {Error} error
 * @param {string} list
 */
const notFound = ({ message }, list) =>
  emptyPlaceholder("search", "Not found", withoutAdvice(message), h("a", { href: link([list]) }, `All ${list}`));

/**
 * Renders `view` once the data has loaded, and a placeholder until then. If a refresh fails, the previous data stays
 * visible, unless the error says that the topic, group or queue no longer exists.
 * @template T
 * @param {import("../lib/watch.js").Loaded<T>} loaded
 * @param {(value: T) => Child} view
 */
export function whenLoaded({ value, error }, view) {
  const code = errorCodeOf(error);
  if (error && code.endsWith("not_found")) return notFound(error, { group_not_found: "groups", queue_not_found: "queues" }[code] ?? "topics");
  if (value === undefined) {
    return error ? emptyPlaceholder("bad", "Could not load this", capitalized(error.message), button("Try again", refresh)) : loading();
  }
  // An unreachable broker gets no warning here, because frame.js shows one for the whole page.
  return [error && code !== "unreachable" && notice("warn", `This may be out of date: ${error.message}`), view(value)];
}
