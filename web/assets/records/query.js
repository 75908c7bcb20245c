// Which records the URL asks for.

import { curl } from "../api/curl.js";
import { recordsPath } from "../api/resources.js";
import { param } from "../lib/route.js";

/**
 * @typedef {object} RecordQuery
 * @property {string} topic
 * @property {number | null} partition null for all
 * @property {"newest" | "oldest" | "offset" | "time" | "live"} from
 * @property {number} at the offset, or the time in epoch milliseconds
 * @property {string} filter a CEL expression, or ""
 * @property {number} size records on a page
 */

export const PAGE_SIZES = [50, 200, 500];
const ORIGINS = /** @type {const} */ (["oldest", "offset", "time", "live"]);

/**
 * A filter for text anywhere in a record, whatever the case of its ASCII letters.
 * @param {string} text
 */
function containing(text) {
  const test = `.lowerAscii().contains(${JSON.stringify(text.replace(/[A-Z]/g, (letter) => letter.toLowerCase()))})`;
  return `text${test} || (type(key) == string && key${test}) || headers.exists(name, name${test} || headers[name]${test})`;
}

/**
 * @param {string} topic
 * @returns {RecordQuery}
 */
export function recordQuery(topic) {
  const wanted = param("q");
  return {
    topic,
    partition: /^\d+$/.test(param("partition")) ? Number(param("partition")) : null,
    from: ORIGINS.find((origin) => origin === param("from")) ?? "newest",
    at: parseInt(param("at")) || 0,
    filter: wanted && (param("match") === "cel" ? wanted : containing(wanted)),
    size: PAGE_SIZES.find((size) => size === Number(param("size"))) ?? PAGE_SIZES[0],
  };
}

/**
 * A command that streams what the query asks for, to the end and not just one page.
 * @param {RecordQuery} q
 * @param {import("./lane.js").Lane[]} lanes those of its first page
 */
export function curlOf({ topic, partition, from, at, filter, size }, lanes) {
  const offsets = lanes.map((lane) => `${lane.partition}:${lane.origin}`).join(",");
  const start = {
    newest: { offset: filter ? "earliest" : -size },
    oldest: { offset: "earliest" },
    offset: partition === null ? { offsets } : { offset: lanes[0]?.origin ?? at },
    time: { since: at },
    live: { offset: "latest", follow: true },
  }[from];
  return curl(recordsPath(topic, partition), { query: { format: "ndjson", ...start, filter } });
}
