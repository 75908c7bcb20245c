// This module fetches work queues and their records, and samples the queues' counts.

import { objectMembers } from "../lib/json.js";
import { getJSON, listAllPages, request, sendJSON } from "./client.js";
import { History } from "./history.js";
import { parsePage, parseRecord } from "./records.js";
import { queuePath, topicPath } from "./resources.js";

/** @typedef {import("./types.js").Queue} Queue */
/** @typedef {"dead" | "leased" | "waiting"} RecordState */

/**
 * @typedef {object} Delivery What one queue knows about a record.
 * @property {number} attempt
 * @property {string | null} error
 * @property {number | null} failed_at
 * @property {number} [lease_expires]
 * @property {number} [due]
 */

/** @typedef {import("./records.js").StoredRecord & Delivery} QueueRecord */
/** @typedef {{records: QueueRecord[], next?: string, errors?: import("./types.js").PartitionError[]}} QueueRecordPage */

const SAMPLED = /** @type {const} */ (["backlog", "leased", "waiting", "dead", "done"]);
const DELIVERY_FIELDS = ["attempt", "error", "failed_at", "lease_expires", "due"];

const history = new History();

/**
 * Returns the recent values of one of a queue's counts, oldest first.
 * @param {Queue} q
 * @param {typeof SAMPLED[number]} what
 */
export const countHistory = (q, what) => history.points(q.topic, q.queue, what);

/** @param {Queue[]} queues */
function recordCountsInHistory(queues) {
  history.forgetOld();
  for (const q of queues) {
    // A backlog that leaves out some partitions is not sampled, because the drop would look like progress.
    const counts = { ...q, backlog: q.errors?.length ? null : q.backlog };
    for (const what of SAMPLED) history.add(counts[what], q.topic, q.queue, what);
  }
  return queues;
}

/**
 * @param {AbortSignal} signal
 * @param {string} [topic]
 */
export const listQueues = async (signal, topic) =>
  recordCountsInHistory(await listAllPages(topic ? `${topicPath(topic)}/queues` : "v1/queues", signal));

/**
 * @param {string} topic
 * @param {string} queue
 * @param {AbortSignal} signal
 */
export const getQueue = async (topic, queue, signal) => recordCountsInHistory([await getJSON(queuePath({ topic, queue }), signal)])[0];

/**
 * Gives a push queue a new secret, and returns it.
 * @param {Queue} q
 * @returns {Promise<string>}
 */
export const rotatePushSecret = async (q) => (await sendJSON("POST", `${queuePath(q)}/push/secret`)).secret;

/**
 * Parses a listed record. The queue's fields are left out of its `text`, so that a copy is valid input for a produce.
 * @param {string} text
 * @returns {QueueRecord}
 */
function parseQueueRecord(text) {
  const fields = objectMembers(text);
  const stored = fields.filter(([name]) => !DELIVERY_FIELDS.includes(name)).map(([name, json]) => `${JSON.stringify(name)}:${json}`);
  const delivery = fields.filter(([name]) => DELIVERY_FIELDS.includes(name)).map(([name, json]) => [name, JSON.parse(json)]);
  return { ...parseRecord(`{${stored.join(",")}}`), ...Object.fromEntries(delivery) };
}

/**
 * @param {{topic: string, queue: string}} queue
 * @param {{state: RecordState, after: string, limit: number}} query
 * @param {AbortSignal} signal
 * @returns {Promise<QueueRecordPage>}
 */
export const listQueueRecords = async (queue, query, signal) =>
  parsePage(await request("GET", `${queuePath(queue)}/records`, { query, signal }), parseQueueRecord);
