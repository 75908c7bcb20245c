// Who is signed in, and what they may do. The broker decides; this only spares people controls that it would refuse.

import { redraw } from "../lib/dom.js";

/** @typedef {"read" | "write" | "admin"} Right */

/** Clusters behind one proxy share an origin, and so its storage. */
const TOKEN_KEY = `millrace.token:${location.pathname}`;
const LEVELS = { read: ["read", "consume", "admin"], write: ["write", "admin"], admin: ["admin"] };

export const session = {
  token: sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY) ?? "",
  /**
   * Null while nobody is signed in.
   * @type {import("./types.js").Identity | null}
   */
  identity: null,
  /** Why the broker ended the last session. */
  refusal: "",
};

/** @param {boolean} beyondTab whether the token outlives this tab */
export function keepToken(beyondTab) {
  (beyondTab ? localStorage : sessionStorage).setItem(TOKEN_KEY, session.token);
}

export function signOut(refusal = "") {
  sessionStorage.removeItem(TOKEN_KEY);
  localStorage.removeItem(TOKEN_KEY);
  Object.assign(session, { token: "", identity: null, refusal });
  redraw();
}

/**
 * The topic patterns on which the token has the right.
 * @param {Right} right
 */
export function patternsWith(right) {
  const grants = (session.identity?.allow ?? []).map((grant) => grant.split(":"));
  return grants.filter(([level]) => LEVELS[right].includes(level)).map(([, pattern]) => pattern);
}

/**
 * @param {Right} right
 * @param {string} topic a name, or "*" for the whole cluster
 */
export const may = (right, topic) =>
  patternsWith(right).some((pattern) => new RegExp(`^${pattern.replaceAll(".", "\\.").replaceAll("*", ".*")}$`).test(topic));

/**
 * Why the token may not, or "" if it may.
 * @param {Right} right
 * @param {string} topic
 */
export const lacks = (right, topic) => (may(right, topic) ? "" : `Needs the grant ${right}:${topic}`);
