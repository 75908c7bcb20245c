// This module parses the sizes and durations that users type, and formats settings so that they parse back to the same
// value.

import { BYTE_UNITS } from "./format.js";

/** @param {string} text */
export function parseWholeNumber(text) {
  if (!/^\d{1,15}$/.test(text)) throw new Error(`"${text}" is not a whole number`);
  return Number(text);
}

/**
 * Parses a size such as "4096", "256 MiB" or "1.5 GB" into bytes, and throws an error if the text is not a size.
 * @param {string} text
 */
export function parseSize(text) {
  const [, number, prefix, binary] = /^(\d+(?:\.\d+)?) *(?:([kmgtp])(i?))?b?$/i.exec(text) ?? [];
  const size = Math.round(Number(number) * (binary ? 1024 : 1000) ** (prefix ? "kmgtp".indexOf(prefix.toLowerCase()) + 1 : 0));
  if (!Number.isSafeInteger(size)) throw new Error(`"${text}" is not a size such as 4096, 256 MiB or 2 GB`);
  return size;
}

/**
 * Formats a size without rounding, in the largest binary unit that divides it exactly.
 * @param {number} size
 */
export function exactSize(size) {
  let unit = 0;
  for (; size > 0 && size % 1024 === 0 && unit < BYTE_UNITS.length - 1; unit++) size /= 1024;
  return `${size} ${BYTE_UNITS[unit]}`;
}

/**
 * Shortens a number of days, such as "7 days", to "7d", which the API accepts. Other text is returned unchanged, for the
 * broker to validate.
 * @param {string} text
 */
export const parseDuration = (text) => text.replace(/^(\d+) *d(ays?)?$/, "$1d");

/**
 * Converts the value of a datetime-local input to RFC 3339, and throws an error if the input is incomplete.
 * @param {string} text
 */
export function parseTime(text) {
  if (!text) throw new Error("give a date and a time");
  return new Date(text).toISOString();
}

/**
 * Formats epoch milliseconds for a query. The API refuses a number that looks like seconds, so such a time becomes a date.
 * @param {number} ms
 */
export const timeParameter = (ms) => (ms >= 1e9 && ms < 1e10 ? new Date(ms).toISOString() : ms);

/** @param {string} retention */
export const retentionText = (retention) => retention.replace(/^(\d+)h$/, (same, hours) => (hours % 24 ? same : `${hours / 24}d`));
