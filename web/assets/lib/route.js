// The page's state is in the URL's fragment, as in #/topics/orders/records?from=oldest, so that links work
// under any path that a proxy adds.

import { redraw } from "./dom.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

addEventListener("hashchange", redraw);

function parts() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { path, query: new URLSearchParams(query) };
}

/** The path's segments. Names need no escaping, so none is undone. */
export const segments = () => parts().path.split("/").filter(Boolean);

/** @param {string} name */
export const param = (name) => parts().query.get(name) ?? "";

/**
 * Leaves out what is empty.
 * @param {Query} query
 */
export function queryText(query) {
  const pairs = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return pairs.map(([name, value], i) => `${i ? "&" : "?"}${encodeURIComponent(name)}=${encodeURIComponent(String(value))}`).join("");
}

/**
 * @param {string[]} path
 * @param {Query} query
 */
export const link = (path, query = {}) => `#/${path.join("/")}${queryText(query)}`;

/**
 * A link to this screen with some parameters changed.
 * @param {Query} changes
 */
export const linkWith = (changes) => link(segments(), { ...Object.fromEntries(parts().query), ...changes });

/** @param {string} href */
export function go(href) {
  location.hash = href;
}

/**
 * Changes parameters without a step in the browser's history.
 * @param {Query} changes
 */
export function setParams(changes) {
  history.replaceState(null, "", linkWith(changes));
  redraw();
}
