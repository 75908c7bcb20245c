// This module fetches consumer groups, and samples their lag.

import { sum } from "../lib/format.js";
import { getJSON, listAllPages } from "./client.js";
import { History } from "./history.js";
import { groupPath, topicPath } from "./resources.js";

const history = new History();

/**
 * Returns the recent lag of the cluster, a group or one partition of a group, oldest first.
 * @param {(string | number)[]} names none for the cluster; otherwise a topic, a group and optionally a partition
 */
export const lagHistory = (...names) => history.points(...names);

/**
 * @param {AbortSignal} signal
 * @param {string} [topic]
 */
export async function listGroups(signal, topic) {
  /** @type {import("./types.js").GroupSummary[]} */
  const groups = await listAllPages(topic ? `${topicPath(topic)}/groups` : "v1/groups", signal);
  history.forgetOld();
  for (const g of groups) history.add(g.lag, g.topic, g.group);
  if (!topic) history.add(sum(groups, (g) => g.lag));
  return groups;
}

/**
 * @param {string} topic
 * @param {string} name
 * @param {AbortSignal} signal
 */
export async function getGroup(topic, name, signal) {
  /** @type {import("./types.js").Group} */
  const group = await getJSON(groupPath(topic, name), signal);
  history.forgetOld();
  history.add(group.lag, topic, name);
  for (const p of group.partitions) history.add(p.lag, topic, name, p.partition);
  return group;
}
