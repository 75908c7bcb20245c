// This module fetches consumer groups and keeps a short history of their lag in the page, because the broker stores no
// such history.

import { sum } from "../lib/format.js";
import { get, list } from "./client.js";
import { groupPath, topicPath } from "./resources.js";

/** @typedef {{time: number, value: number}} Point */

export const HISTORY_MS = 120_000;

/** @type {Map<string, Point[]>} */
const history = new Map();
/**
 * These are the history keys whose current lag is unknown. Their history is hidden, so that an old value is not
 * mistaken for the current one.
 */
const unknown = new Set();

/**
 * Returns the recent lag of the cluster, a group or one partition of a group, oldest first.
 * @param {(string | number)[]} names none for the cluster; otherwise a topic, a group and optionally a partition
 */
export const lagHistory = (...names) => (unknown.has(names.join("/")) ? [] : history.get(names.join("/")) ?? []);

/**
 * @param {number | null} value
 * @param {(string | number)[]} names
 */
function recordLag(value, ...names) {
  const [key, time] = [names.join("/"), Date.now()];
  if (value === null) {
    unknown.add(key);
    return;
  }
  unknown.delete(key);
  history.set(key, [...lagHistory(...names).filter((point) => point.time > time - HISTORY_MS), { time, value }]);
}

function forgetOld() {
  for (const [key, points] of history) if (points[points.length - 1].time < Date.now() - HISTORY_MS) history.delete(key);
}

/**
 * @param {AbortSignal} signal
 * @param {string} [topic]
 */
export async function listGroups(signal, topic) {
  /** @type {import("./types.js").GroupSummary[]} */
  const groups = await list(topic ? `${topicPath(topic)}/groups` : "v1/groups", signal);
  forgetOld();
  for (const g of groups) recordLag(g.lag, g.topic, g.group);
  if (!topic) recordLag(sum(groups, (g) => g.lag));
  return groups;
}

/**
 * @param {string} topic
 * @param {string} name
 * @param {AbortSignal} signal
 */
export async function getGroup(topic, name, signal) {
  /** @type {import("./types.js").Group} */
  const group = await get(groupPath(topic, name), signal);
  forgetOld();
  recordLag(group.lag, topic, name);
  for (const p of group.partitions) recordLag(p.lag, topic, name, p.partition);
  return group;
}
