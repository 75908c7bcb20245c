// This module is a topic's Partitions tab: a table of which brokers hold each partition's replicas, and the segments
// of a selected partition.

import { listAllPages } from "../api/client.js";
import { recordCountOf, recordCountText, topicPath } from "../api/resources.js";
import { h } from "../lib/dom.js";
import { bytes, dateTime, UNKNOWN } from "../lib/format.js";
import { singleValueCache } from "../lib/lifetime.js";
import { link, param, setParams } from "../lib/route.js";
import { watch } from "../lib/watch.js";
import { button } from "../ui/controls.js";
import { card, gauge } from "../ui/parts.js";
import { whenLoaded } from "../ui/states.js";
import { table } from "../ui/table.js";
import { liveInSyncCount, partitionsStatus } from "./health.js";

/** @typedef {import("../api/types.js").Partition} Partition */

const ROLES = { leader: "Leader", follower: "In sync", behind: "Out of sync", down: "Broker down" };
const MARKS = { leader: "L", follower: "✓", behind: "!", down: "×" };

/** @param {keyof typeof ROLES} role */
const replicaMark = (role) => h("span.copy", { class: role, role: "img", "aria-label": ROLES[role], title: ROLES[role] }, MARKS[role]);

const LEGEND = h("div.map-legend",
  Object.entries(ROLES).map(([role, text]) => h("span", replicaMark(/** @type {keyof typeof ROLES} */ (role)), text)));

/**
 * @param {import("../api/types.js").Broker} broker
 * @returns {import("../ui/table.js").Column<Partition>}
 */
const brokerColumn = ({ id, alive }) => ({
  title: `Broker ${id}`,
  class: "map",
  cell: (p) =>
    p.replicas.includes(id) && replicaMark(!alive ? "down" : p.leader === id ? "leader" : p.isr.includes(id) ? "follower" : "behind"),
});

/** @type {import("../ui/table.js").Column<Partition>} */
const COMPACTED_COLUMN = { title: "Compacted to", class: "num wide", cell: (p) => p.compacted_offset ?? UNKNOWN };

/**
 * @param {string} topic
 * @param {string} partition
 * @param {AbortSignal} signal
 */
function segmentsCard(topic, partition, signal) {
  /** @type {import("../lib/watch.js").Loaded<import("../api/types.js").Segment[]>} */
  const segments = watch(signal, 5000, () => listAllPages(`${topicPath(topic)}/partitions/${partition}/segments`, signal));
  const mounted = (/** @type {Element} */ element) => element.scrollIntoView({ block: "nearest" });
  return () =>
    h("div", { key: partition, mounted },
      card(`Segments of partition ${partition}`,
        button("Close", () => setParams({ segments: "" }), { icon: "close", kind: "quiet", iconOnly: true }),
        whenLoaded(segments, (rows) => table({
          name: "segments",
          rows,
          key: (s) => s.base_offset,
          columns: [
            { title: "File", class: "grow mono", cell: (s) => `${String(s.base_offset).padStart(20, "0")}.log` },
            { title: "First offset", class: "num wide", cell: (s) => s.base_offset, sort: (s) => s.base_offset },
            { title: "Size", class: "num", cell: (s) => bytes(s.size_bytes), sort: (s) => s.size_bytes },
            { title: "Last append", class: "num wide", cell: (s) => (s.last_append > 0 ? dateTime(s.last_append) : UNKNOWN) },
          ],
        }))));
}

/**
 * @param {string} topic
 * @param {AbortSignal} signal
 * @param {import("../lib/watch.js").Loaded<import("../api/types.js").Cluster>} cluster
 */
export function partitionsTab(topic, signal, cluster) {
  const opened = singleValueCache(signal);
  return (/** @type {import("../api/types.js").Topic} */ settings, /** @type {Partition[]} */ partitions) => {
    const largest = Math.max(...partitions.map((p) => p.size_bytes ?? 0));
    const chosen = /^\d+$/.test(param("segments")) ? param("segments") : "";
    const segments = opened(chosen, (lifetime) => chosen && segmentsCard(topic, chosen, lifetime));
    return [
      card("Partitions over brokers", LEGEND, table({
        rows: partitions,
        key: (p) => p.partition,
        columns: [
          {
            title: "Partition",
            class: "narrow",
            cell: (p) => h("a", { href: link(["topics", topic, "records"], { partition: p.partition }) }, p.partition),
            sort: (p) => p.partition,
          },
          ...(cluster.value?.brokers ?? []).map(brokerColumn),
          { title: "State", cell: (p) => partitionsStatus([p], settings, cluster.value), sort: (p) => liveInSyncCount(p, cluster.value) },
          { title: "Generation", class: "num wide", cell: (p) => p.generation ?? UNKNOWN },
          { title: "Start", class: "num", cell: (p) => p.start_offset ?? UNKNOWN },
          { title: "End", class: "num", cell: (p) => p.end_offset ?? UNKNOWN },
          ...(settings.compact ? [COMPACTED_COLUMN] : []),
          { title: "Records", class: "num", cell: (p) => recordCountText(settings, recordCountOf(p)), sort: recordCountOf },
          {
            title: "Size",
            class: "num gauged",
            cell: (p) => gauge(bytes(p.size_bytes), (p.size_bytes ?? 0) / largest),
            sort: (p) => p.size_bytes,
          },
          {
            title: "",
            class: "tools",
            cell: (p) =>
              button("Segments", () => setParams({ segments: p.partition }),
                { kind: "quiet", disabledReason: p.leader === null ? "The partition has no leader" : "" }),
          },
        ],
      })),
      segments && segments(),
    ];
  };
}
