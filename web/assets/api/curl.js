// Writes calls as commands for a POSIX shell. They name the token by a variable, and never hold it.

import { urlOf } from "./client.js";
import { session } from "./session.js";

/** Linux takes 128 KiB in one argument, and a character may need three bytes. */
const MAX_ARGUMENT = 40_000;

/** @param {string} text */
const quote = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

/**
 * @param {string} path
 * @param {Pick<import("./client.js").Options, "query" | "body">} options
 */
export function curl(path, { query, body } = {}) {
  const command = `curl -sS ${quote(urlOf(path, query))}${session.token && ' -H "Authorization: Bearer $MILLRACE_TOKEN"'}`;
  if (body === undefined) return command;
  if (body.length > MAX_ARGUMENT) return `printf '%s' ${quote(body)} | ${command} --data-binary @-`;
  return `${command} -d ${quote(body)}`;
}
