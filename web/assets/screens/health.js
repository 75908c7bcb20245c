// Puts the state of the cluster, a broker or a topic's partitions into words.

import { plural } from "../lib/format.js";
import { status } from "../ui/parts.js";

/**
 * @param {number} n
 * @param {string} one
 * @param {string} state
 */
const are = (n, one, state) => `${plural(n, one)} ${n === 1 ? "is" : "are"} ${state}`;

/**
 * @param {import("../api/types.js").Cluster} cluster
 * @returns {{tone: "good" | "warn" | "bad", word: string, text: string}}
 */
export function healthOf({ brokers, controller, offline_partitions: offline, under_replicated_partitions: behind }) {
  // A broker that holds nothing is missed by nobody.
  const down = brokers.filter((b) => !b.alive && !(b.draining && b.replicas === 0)).map((b) => b.id);
  const faults = [
    down.length > 0 && (down.length === 1 ? `Broker ${down[0]} is down` : `Brokers ${down.join(", ")} are down`),
    controller === null && "No broker is the controller",
    offline > 0 && are(offline, "partition", "offline"),
    behind > 0 && are(behind, "partition", "under-replicated"),
  ].filter(Boolean);
  if (faults.length === 0) return { tone: "good", word: "Healthy", text: "Every partition has a leader, and every replica is in sync." };
  return { tone: offline > 0 ? "bad" : "warn", word: offline > 0 ? "Partly offline" : "Degraded", text: `${faults.join(". ")}.` };
}

/** @param {import("../api/types.js").Broker} broker */
export function brokerStatus({ alive, draining, replicas }) {
  const drain = replicas > 0 ? "draining" : "drained";
  if (!alive) return status(draining && replicas === 0 ? "plain" : "bad", draining ? `Down, ${drain}` : "Down");
  return draining ? status("info", `Up, ${drain}`) : status("good", "Up");
}

/** @param {import("../api/types.js").Partition[]} partitions */
export function partitionsStatus(partitions) {
  const some = (/** @type {number} */ n, /** @type {string} */ state) => (partitions.length > 1 ? `${n} ${state.toLowerCase()}` : state);
  const offline = partitions.filter((p) => p.leader === null).length;
  const behind = partitions.filter((p) => p.isr.length < p.replicas.length).length;
  return offline > 0 ? status("bad", some(offline, "Offline")) : behind > 0 ? status("warn", some(behind, "Under-replicated")) : status("good", "In sync");
}
