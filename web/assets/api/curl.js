// This module formats API calls as curl commands for a POSIX shell. The commands refer to $MILLRACE_TOKEN and never
// contain the token itself.

import { urlOf } from "./client.js";
import { session } from "./session.js";

/**
 * A request body with more characters than this is piped to curl instead of being passed as an argument. Linux limits
 * one argument to 128 KiB, and a character may take three bytes.
 */
const MAX_ARGUMENT = 40_000;

/** @param {string} text */
const shellQuote = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

/**
 * @param {string} path
 * @param {Pick<import("./client.js").Options, "query" | "body"> & {method?: string}} options
 */
export function curlCommand(path, { method, query, body } = {}) {
  const authorization = session.token && ' -H "Authorization: Bearer $MILLRACE_TOKEN"';
  const command = `curl -sS ${method ? `-X ${method} ` : ""}${shellQuote(urlOf(path, query))}${authorization}`;
  if (body === undefined) return command;
  if (body.length > MAX_ARGUMENT) return `printf '%s' ${shellQuote(body)} | ${command} --data-binary @-`;
  return `${command} -d ${shellQuote(body)}`;
}
