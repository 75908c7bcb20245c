// This module fetches records, and keeps each record as the JSON text that the broker sent.

import { items, objectMembers } from "../lib/json.js";
import { request } from "./client.js";
import { recordsPath } from "./resources.js";

/**
 * @typedef {object} StoredRecord
 * @property {string} id partition and offset, as in "0:41"
 * @property {string} text the whole record as JSON, which is also its line in a download
 * @property {number} partition
 * @property {number} offset
 * @property {number} timestamp
 * @property {string} deliverAt the digits of the time before which queues hold the record, or ""
 * @property {string | null} key base64 if binaryKey
 * @property {boolean} binaryKey
 * @property {boolean} deleted whether the record is a tombstone
 * @property {string} value JSON text, or base64 if binary
 * @property {boolean} binary
 * @property {string} headers JSON text, or ""
 */

/**
 * @typedef {object} Fetched
 * @property {StoredRecord[]} records
 * @property {number} next_offset present when a single partition was fetched
 * @property {string} next_cursor present when a whole topic was fetched
 * @property {number} [filter_errors]
 * @property {{partition: number, from: number, to: number}[]} [skipped]
 * @property {{partition: number, message: string}[]} [errors]
 */

/**
 * @param {string} text
 * @returns {StoredRecord}
 */
export function parseRecord(text) {
  const fields = Object.fromEntries(objectMembers(text));
  return {
    id: `${fields.partition}:${fields.offset}`,
    text,
    partition: Number(fields.partition),
    offset: Number(fields.offset),
    timestamp: Number(fields.timestamp),
    deliverAt: fields.deliver_at ?? "",
    key: JSON.parse(fields.key_base64 ?? fields.key),
    binaryKey: "key_base64" in fields,
    deleted: fields.deleted === "true",
    value: fields.value ?? JSON.parse(fields.value_base64),
    binary: "value_base64" in fields,
    headers: fields.headers ?? "",
  };
}

/**
 * Parses a reply that lists records. `parse` gets the JSON text of each record.
 * @param {string} reply
 * @param {(text: string) => StoredRecord} parse
 * @returns {any}
 */
export const parsePage = (reply, parse) =>
  Object.fromEntries(objectMembers(reply).map(([name, text]) => [name, name === "records" ? items(text).map(parse) : JSON.parse(text)]));

/**
 * @param {string} topic
 * @param {number | null} partition
 * @param {import("../lib/route.js").Query} query
 * @param {AbortSignal} signal
 * @returns {Promise<Fetched>}
 */
export async function fetchRecords(topic, partition, query, signal) {
  return parsePage(await request("GET", recordsPath(topic, partition), { query, signal }), parseRecord);
}

/**
 * @param {string} topic
 * @param {string} id
 * @param {AbortSignal} signal
 */
export async function getRecord(topic, id, signal) {
  const [partition, offset] = id.split(":").map(Number);
  return parseRecord((await request("GET", `${recordsPath(topic, partition)}/${offset}`, { signal })).trimEnd());
}

/**
 * Returns the total length of the records' JSON text, as an estimate of their size.
 * @param {StoredRecord[]} records
 */
export const textLengthOf = (records) => records.reduce((total, record) => total + record.text.length, 0);
