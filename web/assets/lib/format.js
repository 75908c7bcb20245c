// This module formats numbers and times for display. An unknown value is shown as a dash.

/** @typedef {number | null | undefined} Figure */

export const UNKNOWN = "–";
export const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {Figure} n */
export const count = (n) => (n == null ? UNKNOWN : whole.format(n));

/**
 * Formats a number in compact form, as in "12.3K".
 * @param {Figure} n
 */
export const compactNumber = (n) => (n == null ? UNKNOWN : short.format(n));

/** @param {Figure} n */
export function bytes(n) {
  if (n == null) return UNKNOWN;
  let unit = 0;
  for (; n >= 999.5 && unit < BYTE_UNITS.length - 1; unit++) n /= 1024;
  return `${unit ? Number(n.toPrecision(n < 1 ? 2 : 3)) : Math.round(n)} ${BYTE_UNITS[unit]}`;
}

/**
 * Formats a count with the singular or plural form of a noun, as in "3 brokers".
 * @param {number} n
 * @param {string} one
 * @param {string} many
 */
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

/**
 * Names brokers by their ids, as in "broker 2" or "brokers 1, 3".
 * @param {number[]} ids
 */
export const brokersText = (ids) => (ids.length === 0 ? "no broker" : `${ids.length === 1 ? "broker" : "brokers"} ${ids.join(", ")}`);

/**
 * @param {string} text
 * @param {number} most
 */
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/**
 * Formats epoch milliseconds as local time, as in "2026-01-02 15:04:05.000". A timestamp outside the range of Date is
 * returned as its digits.
 * @param {number} ms
 */
export function dateTime(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return Number.isNaN(local.getTime()) ? String(ms) : local.toISOString().replace("T", " ").slice(0, -1);
}

/** @param {number} ms */
export const timeOfDay = (ms) => dateTime(ms).slice(-12, -4);

/**
 * Formats a length of time in its two largest units, as in "3 min 20 s". A negative length counts as zero.
 * @param {number} ms
 */
export function durationText(ms) {
  const s = Math.floor(Math.max(0, ms) / 1000);
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min ${s % 60} s`;
  if (s < 86_400) return `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min`;
  return `${count(Math.floor(s / 86_400))} d ${Math.floor(s / 3600) % 24} h`;
}

/**
 * Formats epoch milliseconds relative to now, as in "in 5 s" or "5 s ago".
 * @param {number} ms
 */
export const relativeTime = (ms) => (ms > Date.now() ? `in ${durationText(ms - Date.now())}` : `${durationText(Date.now() - ms)} ago`);

/**
 * Formats epoch milliseconds as the value of a datetime-local input.
 * @param {number} ms
 */
export const inputTime = (ms) => dateTime(ms).replace(" ", "T").slice(0, -4);

/**
 * Formats sorted numbers, and shortens three or more consecutive numbers to a range, as in "0–3, 7".
 * @param {number[]} numbers
 */
export function rangesText(numbers) {
  /** @type {number[][]} */
  const runs = [];
  for (const n of numbers) {
    const run = runs.at(-1);
    if (run?.at(-1) === n - 1) run?.push(n);
    else runs.push([n]);
  }
  return runs.map((run) => (run.length > 2 ? `${run[0]}–${run.at(-1)}` : run.join(", "))).join(", ");
}

/**
 * Returns the sum of `figure` over the list, or null if the figure of any item is unknown.
 * @template T
 * @param {T[]} list
 * @param {(item: T) => Figure} figure
 */
export function sum(list, figure) {
  const total = list.reduce((before, item) => before + (figure(item) ?? NaN), 0);
  return Number.isNaN(total) ? null : total;
}
