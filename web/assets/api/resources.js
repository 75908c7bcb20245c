// This module builds the API's paths, and has the requests that several screens use.

import { count } from "../lib/format.js";
import { getJSON, listAllPages } from "./client.js";

/** @typedef {import("./types.js").Partition} Partition */

/** @param {string} topic */
export const topicPath = (topic) => `v1/topics/${encodeURIComponent(topic)}`;

/**
 * @param {string} topic
 * @param {string} group
 */
export const groupPath = (topic, group) => `${topicPath(topic)}/groups/${encodeURIComponent(group)}`;

/** @param {{topic: string, queue: string}} q */
export const queuePath = ({ topic, queue }) => `${topicPath(topic)}/queues/${encodeURIComponent(queue)}`;

/**
 * @param {string} topic
 * @param {number | null} partition null for all
 */
export const recordsPath = (topic, partition) => `${topicPath(topic)}${partition === null ? "" : `/partitions/${partition}`}/records`;

/**
 * Returns the path of a key. A browser removes "." and ".." from a path, so those two keys go in the query.
 * @param {string} topic
 * @param {string} escapedKey the key, percent-encoded
 */
export const keyPath = (topic, escapedKey) => `${topicPath(topic)}/keys/${/^(\.|%2e){1,2}$/i.test(escapedKey) ? "?key=" : ""}${escapedKey}`;

/**
 * @param {AbortSignal} signal
 * @returns {Promise<import("./types.js").Topic[]>}
 */
export const listTopics = (signal) => listAllPages("v1/topics", signal);

/**
 * @param {string} topic
 * @param {AbortSignal} signal
 * @returns {Promise<import("./types.js").Topic>}
 */
export const getTopic = (topic, signal) => getJSON(topicPath(topic), signal);

/**
 * @param {string} topic
 * @param {AbortSignal} signal
 * @returns {Promise<Partition[]>}
 */
export const listPartitions = (topic, signal) => listAllPages(`${topicPath(topic)}/partitions`, signal);

/**
 * @param {AbortSignal} signal
 * @param {string} [topic]
 * @returns {Promise<import("./types.js").Rates>}
 */
export const getRates = (signal, topic) => getJSON("v1/rates", signal, { topic });

/**
 * Returns the number of offsets that a partition spans, or null if its offsets are unknown.
 * @param {Partition} p
 */
export const recordCountOf = (p) => (p.start_offset === null || p.end_offset === null ? null : p.end_offset - p.start_offset);

/**
 * Formats a number of records that was derived from offsets. Compaction leaves gaps, which make it an upper bound.
 * @param {import("./types.js").Topic} topic
 * @param {number | null} offsets
 */
export const recordCountText = (topic, offsets) => `${topic.compact && offsets ? "≤ " : ""}${count(offsets)}`;
