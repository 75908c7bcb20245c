// This module builds the API's paths, and has the requests that several screens use.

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
 * @param {AbortSignal} signal
 * @returns {Promise<import("./types.js").Topic[]>}
 */
export const listTopics = (signal) => listAllPages("v1/topics", signal);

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
 * Returns the number of records in a partition, or null if its offsets are unknown.
 * @param {Partition} p
 */
export const recordCountOf = (p) => (p.start_offset === null || p.end_offset === null ? null : p.end_offset - p.start_offset);
