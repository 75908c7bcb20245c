// This module sends API requests to the broker that served the page.

import { childController } from "../lib/lifetime.js";
import { queryString } from "../lib/route.js";
import { session, signOut } from "./session.js";

/** @typedef {{query?: import("../lib/route.js").Query, body?: string, headers?: Record<string, string>, signal?: AbortSignal}} Options */

/** Requests are aborted after this time, so that a broker that hangs does not keep the browser's few connections. */
const REQUEST_TIMEOUT_MS = 40_000;

export class ApiError extends Error {
  /** @param {{code: string, message: string, retryable?: boolean, start_offset?: number, end_offset?: number}} detail */
  constructor(detail) {
    super(detail.message);
    this.detail = detail;
  }
}

/**
 * Returns the API's error code, which is "unreachable" if the broker did not answer. Returns "" if the error is not
 * an ApiError.
 * @param {unknown} error
 */
export const errorCodeOf = (error) => (error instanceof ApiError ? error.detail.code : "");

/**
 * @param {string} path
 * @param {Options["query"]} query
 */
export const urlOf = (path, query = {}) => new URL(path + queryString(query), location.origin + location.pathname).href;

/**
 * Sends a request with the session's token, and returns the text of the reply. Throws an ApiError if the call fails,
 * and signs the user out if the broker rejects the token.
 * @param {string} method
 * @param {string} path
 * @param {Options} options
 */
export async function request(method, path, { query, body, headers, signal } = {}) {
  const { token } = session;
  const call = childController(signal);
  const timer = setTimeout(() => call.abort(), REQUEST_TIMEOUT_MS);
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
  const error = parseError(response.status, text);
  if (errorCodeOf(error) === "unauthorized" && token === session.token) signOut(error.message);
  throw error;
}

/**
 * @param {number} status
 * @param {string} text
 */
function parseError(status, text) {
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
export const getJSON = async (path, signal, query) => JSON.parse(await request("GET", path, { signal, query }));

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [document]
 * @param {AbortSignal} [signal]
 */
export const sendJSON = async (method, path, document, signal) =>
  JSON.parse((await request(method, path, { body: document && JSON.stringify(document), signal })) || "null");

/**
 * Fetches every page of a collection and returns all items. The last segment of the path must also be the name of the
 * reply's array, as in "v1/topics".
 * @param {string} path
 * @param {AbortSignal} signal
 */
export async function listAllPages(path, signal) {
  const all = [];
  let after = "";
  do {
    const page = await getJSON(path, signal, { after });
    all.push(...page[path.slice(path.lastIndexOf("/") + 1)]);
    after = page.next;
  } while (after);
  return all;
}
