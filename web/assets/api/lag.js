// Reads groups, and remembers their lag: the broker keeps no history of it.

import { sum } from "../lib/format.js";
import { get, list } from "./client.js";
import { groupPath, topicPath } from "./resources.js";

/** @typedef {{time: number, value: number}} Point */

export const HISTORY_MS = 120_000;

/** @type {Map<string, Point[]>} */
const history = new Map();
/** Lag that is not known just now: its past would pass for the present. */
const unknown = new Set();

/** @param {(string | number)[]} names nothing for the cluster, or a topic, a group and perhaps a partition */
export const lagHistory = (...names) => (unknown.has(names.join("/")) ? [] : history.get(names.join("/")) ?? []);

/**
 * @param {number | null} value
 * @param {(string | number)[]} names
 */
function note(value, ...names) {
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
  for (const g of groups) note(g.lag, g.topic, g.group);
  if (!topic) note(sum(groups, (g) => g.lag));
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
  note(group.lag, topic, name);
  for (const p of group.partitions) note(p.lag, topic, name, p.partition);
  return group;
}
