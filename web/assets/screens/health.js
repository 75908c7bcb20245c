// This module turns the state of the cluster, a broker or a topic's partitions into status labels.

import { plural } from "../lib/format.js";
import { status } from "../ui/parts.js";

/** @typedef {import("../api/types.js").Cluster} Cluster */
/** @typedef {import("../api/types.js").Partition} Partition */

/**
 * @param {number} n
 * @param {string} one
 * @param {string} state
 */
const countSentence = (n, one, state) => `${plural(n, one)} ${n === 1 ? "is" : "are"} ${state}`;

/**
 * @param {Cluster} cluster
 * @returns {{tone: "good" | "warn" | "bad", word: string, text: string}}
 */
export function clusterHealth(cluster) {
  const { brokers, controller, offline_partitions: offline, read_only_partitions: readOnly, under_replicated_partitions: behind } = cluster;
  // A stopped broker that has been fully drained does not count as down.
  const down = brokers.filter((b) => !b.alive && !(b.draining && b.replicas === 0)).map((b) => b.id);
  const faults = [
    down.length > 0 && (down.length === 1 ? `Broker ${down[0]} is down` : `Brokers ${down.join(", ")} are down`),
    controller === null && "No broker is the controller",
    offline > 0 && countSentence(offline, "partition", "offline"),
    readOnly > 0 && countSentence(readOnly, "partition", "read-only"),
    behind > 0 && countSentence(behind, "partition", "under-replicated"),
  ].filter(Boolean);
  if (faults.length === 0) return { tone: "good", word: "Healthy", text: "Every partition has a leader, and every replica is in sync." };
  const text = `${faults.join(". ")}.`;
  if (offline > 0) return { tone: "bad", word: "Partly offline", text };
  if (readOnly > 0) return { tone: "bad", word: "Partly read-only", text };
  return { tone: "warn", word: "Degraded", text };
}

/** @param {import("../api/types.js").Broker} broker */
export function brokerStatus({ alive, draining, replicas }) {
  const drain = replicas > 0 ? "draining" : "drained";
  if (!alive) return status(draining && replicas === 0 ? "plain" : "bad", draining ? `Down, ${drain}` : "Down");
  return draining ? status("info", `Up, ${drain}`) : status("good", "Up");
}

/**
 * Returns a status label for the worst state among the given partitions of a topic.
 * @param {Partition[]} partitions
 * @param {import("../api/types.js").Topic} topic
 * @param {Cluster | undefined} cluster
 */
export function partitionsStatus(partitions, topic, cluster) {
  const working = partitions.map((p) => liveInSyncCount(p, cluster));
  /** @type {["bad" | "warn", string, number][]} */
  const states = [
    ["bad", "Offline", partitions.filter((p) => p.leader === null).length],
    ["bad", "Read-only", working.filter((copies) => copies < topic.min_in_sync).length],
    ["warn", "Under-replicated", working.filter((copies) => copies < topic.replicas).length],
  ];
  for (const [tone, word, n] of states) if (n > 0) return status(tone, partitions.length > 1 ? `${n} ${word.toLowerCase()}` : word);
  return status("good", "In sync");
}

/**
 * Returns the number of in-sync replicas whose brokers are not known to be down. The in-sync set never shrinks below
 * min_in_sync, so it can still list a broker that is down.
 * @param {Partition} partition
 * @param {Cluster | undefined} cluster
 */
export const liveInSyncCount = ({ isr }, cluster) => isr.filter((id) => !cluster?.brokers.some((b) => b.id === id && !b.alive)).length;
