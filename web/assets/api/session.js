// This module tracks the signed-in token and its grants. The broker enforces the grants; the dashboard checks them
// only to disable controls that the broker would refuse.

import { redraw } from "../lib/dom.js";

/** @typedef {"read" | "write" | "admin"} Right */

/**
 * The token's storage key includes the page's path, because clusters behind one proxy share the browser's storage.
 */
const TOKEN_KEY = `millrace.token:${location.pathname}`;
const LEVELS = { read: ["read", "consume", "admin"], write: ["write", "admin"], admin: ["admin"] };

export const session = {
  token: sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY) ?? "",
  /**
   * The token's name and grants, or null while nobody is signed in.
   * @type {import("./types.js").Identity | null}
   */
  identity: null,
  /** The error that the sign-in screen shows: why the broker last rejected a token. */
  signInError: "",
};

/**
 * Saves the session's token in the browser's storage.
 * @param {boolean} remember whether the token is kept after this tab is closed
 */
export function saveToken(remember) {
  (remember ? localStorage : sessionStorage).setItem(TOKEN_KEY, session.token);
}

export function signOut(signInError = "") {
  sessionStorage.removeItem(TOKEN_KEY);
  localStorage.removeItem(TOKEN_KEY);
  Object.assign(session, { token: "", identity: null, signInError });
  redraw();
}

/**
 * Returns the topic patterns on which the token has the given right.
 * @param {Right} right
 */
export function topicPatternsWithRight(right) {
  const grants = (session.identity?.allow ?? []).map((grant) => grant.split(":"));
  return grants.filter(([level]) => LEVELS[right].includes(level)).map(([, pattern]) => pattern);
}

/**
 * @param {Right} right
 * @param {string} topic a name, or "*" for the whole cluster
 */
export const hasRight = (right, topic) =>
  topicPatternsWithRight(right).some((pattern) => new RegExp(`^${pattern.replaceAll(".", "\\.").replaceAll("*", ".*")}$`).test(topic));

/**
 * Returns a message that names the grant that the token lacks for this right and topic, or "" if the token has the
 * right.
 * @param {Right} right
 * @param {string} topic
 */
export const missingGrant = (right, topic) => (hasRight(right, topic) ? "" : `Needs the grant ${right}:${topic}`);
