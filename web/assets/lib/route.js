// This module keeps the page's state in the URL's fragment, as in #/topics/orders/records?from=oldest. Links therefore
// work under any path prefix that a proxy adds.

import { redraw } from "./dom.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

addEventListener("hashchange", redraw);

function parseFragment() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { path, query: new URLSearchParams(query) };
}

/**
 * Returns the segments of the fragment's path. They are not URL-decoded, because topic, group and queue names
 * never need escaping.
 */
export const pathSegments = () => parseFragment().path.split("/").filter(Boolean);

/** @param {string} name */
export const param = (name) => parseFragment().query.get(name) ?? "";

/**
 * Returns a query string with its leading "?". Parameters that are null, undefined or "" are omitted.
 * @param {Query} query
 */
export function queryString(query) {
  const pairs = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return pairs.map(([name, value], i) => `${i ? "&" : "?"}${encodeURIComponent(name)}=${encodeURIComponent(String(value))}`).join("");
}

/**
 * @param {string[]} path
 * @param {Query} query
 */
export const link = (path, query = {}) => `#/${path.join("/")}${queryString(query)}`;

/**
 * Returns a link to the current screen with the given parameters changed.
 * @param {Query} changes
 */
export const linkWith = (changes) => link(pathSegments(), { ...Object.fromEntries(parseFragment().query), ...changes });

/** @param {string} href */
export function navigate(href) {
  location.hash = href;
}

/**
 * Changes parameters of the current URL without adding an entry to the browser's history.
 * @param {Query} changes
 */
export function setParams(changes) {
  history.replaceState(null, "", linkWith(changes));
  redraw();
}
