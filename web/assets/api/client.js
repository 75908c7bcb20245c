// Calls the broker that served the page.

import { childOf } from "../lib/lifetime.js";
import { queryText } from "../lib/route.js";
import { session, signOut } from "./session.js";

/** @typedef {{query?: import("../lib/route.js").Query, body?: string, headers?: Record<string, string>, signal?: AbortSignal}} Options */

/** Longer than the broker holds any call that the dashboard makes. */
const PATIENCE_MS = 40_000;

export class ApiError extends Error {
  /** @param {{code: string, message: string, retryable?: boolean, start_offset?: number, end_offset?: number}} detail */
  constructor(detail) {
    super(detail.message);
    this.detail = detail;
  }
}

/**
 * The API's code for an error, "unreachable" if there was no answer, or "".
 * @param {unknown} error
 */
export const codeOf = (error) => (error instanceof ApiError ? error.detail.code : "");

/**
 * @param {string} path
 * @param {Options["query"]} query
 */
export const urlOf = (path, query = {}) => new URL(path + queryText(query), location.origin + location.pathname).href;

/**
 * Returns the reply's text.
 * @param {string} method
 * @param {string} path
 * @param {Options} options
 */
export async function request(method, path, { query, body, headers, signal } = {}) {
  const { token } = session;
  const call = childOf(signal);
  const timer = setTimeout(() => call.abort(), PATIENCE_MS);
  let response, text;
  try {
    if (token) headers = { ...headers, Authorization: `Bearer ${token}` };
    response = await fetch(urlOf(path, query), { method, body, headers, signal: call.signal, cache: "no-store" });
    text = await response.text();
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new ApiError({ code: "unreachable", message: "the broker does not answer", retryable: true });
  } finally {
    clearTimeout(timer);
    call.abort();
  }
  if (response.ok) return text;
  const error = refusalOf(response.status, text);
  if (codeOf(error) === "unauthorized" && token === session.token) signOut(error.message);
  throw error;
}

/**
 * @param {number} status
 * @param {string} text
 */
function refusalOf(status, text) {
  try {
    return new ApiError(JSON.parse(text).error);
  } catch {
    return new ApiError({ code: "unreachable", message: `a proxy or the server answered with status ${status}`, retryable: status >= 500 });
  }
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 * @param {Options["query"]} [query]
 */
export const get = async (path, signal, query) => JSON.parse(await request("GET", path, { signal, query }));

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [document]
 * @param {AbortSignal} [signal]
 */
export const send = async (method, path, document, signal) =>
  JSON.parse((await request(method, path, { body: document && JSON.stringify(document), signal })) || "null");

/**
 * Reads every page of a collection, which is named by the end of its path.
 * @param {string} path
 * @param {AbortSignal} signal
 */
export async function list(path, signal) {
  const all = [];
  let after = "";
  do {
    const page = await get(path, signal, { after });
    all.push(...page[path.slice(path.lastIndexOf("/") + 1)]);
    after = page.next;
  } while (after);
  return all;
}
