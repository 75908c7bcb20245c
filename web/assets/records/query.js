// This module turns the URL's parameters into a query for records.

import { curlCommand } from "../api/curl.js";
import { recordsPath } from "../api/resources.js";
import { param } from "../lib/route.js";
import { timeParameter } from "../lib/units.js";

/**
 * @typedef {object} RecordQuery
 * @property {string} topic
 * @property {number | null} partition null for all
 * @property {"newest" | "oldest" | "offset" | "time" | "live"} from
 * @property {number} at the offset, or the time in epoch milliseconds
 * @property {string} filter a CEL expression, or ""
 * @property {number} size the number of records on a page
 */

export const PAGE_SIZES = [50, 200, 500];
const ORIGINS = /** @type {const} */ (["oldest", "offset", "time", "live"]);

/**
 * Returns a CEL filter that matches records with the text in their key, value or headers, ignoring the case of ASCII
 * letters.
 * @param {string} text
 */
function textSearchFilter(text) {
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
    filter: wanted && (param("match") === "cel" ? wanted : textSearchFilter(wanted)),
    size: PAGE_SIZES.find((size) => size === Number(param("size"))) ?? PAGE_SIZES[0],
  };
}

/**
 * Returns a curl command that streams all results of the query, not just one page.
 * @param {RecordQuery} q
 * @param {import("./scan.js").PartitionScan[]} scans the scans of the search's first page
 */
export function curlCommandForQuery({ topic, partition, from, at, filter, size }, scans) {
  const offsets = scans.map((scan) => `${scan.partition}:${scan.origin}`).join(",");
  const start = {
    newest: { offset: filter ? "earliest" : -size },
    oldest: { offset: "earliest" },
    offset: partition === null ? { offsets } : { offset: scans[0]?.origin ?? at },
    time: { since: timeParameter(at) },
    live: { offset: "latest", follow: true },
  }[from];
  return curlCommand(recordsPath(topic, partition), { query: { format: "ndjson", ...start, filter } });
}
