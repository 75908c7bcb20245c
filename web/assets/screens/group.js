// This screen shows one consumer group: its members, and its committed offset and lag in each partition.

import { sendJSON } from "../api/client.js";
import { getGroup, lagHistory } from "../api/lag.js";
import { getTopic, groupPath } from "../api/resources.js";
import { hasRight, missingGrant } from "../api/session.js";
import { h } from "../lib/dom.js";
import { count, rangesText, sum, UNKNOWN } from "../lib/format.js";
import { link, navigate } from "../lib/route.js";
import { watch } from "../lib/watch.js";
import { trendSparkline } from "../ui/chart.js";
import { button } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { card, gauge, muted, pageHead } from "../ui/parts.js";
import { emptyPlaceholder, notice, whenLoaded } from "../ui/states.js";
import { table } from "../ui/table.js";
import { groupStatus, progressColumns } from "./groups.js";
import { lagCard } from "./lag.js";
import { openGroupReset } from "./reset.js";

/** @typedef {import("../api/types.js").Group} Group */

/** @param {Group} group */
function openDeleteGroupDialog({ topic, group, members }) {
  openDialog(() => ({
    title: `Delete ${group}?`,
    confirm: "Delete",
    danger: true,
    body: () => [
      h("p", `The group's offsets in ${topic} are forgotten. The records stay.`),
      members.length > 0 && notice("warn", "It has live members. Their next poll makes the group anew, by default at the oldest record."),
    ],
    async submit() {
      await sendJSON("DELETE", groupPath(topic, group));
      navigate(link(["groups"]));
      return `Deleted ${group}`;
    },
  }));
}

/** @param {Group} group */
function membersTable({ members, partitions }) {
  if (members.length === 0) return emptyPlaceholder("groups", "Nobody is polling", "The group keeps its offsets until a member joins.");
  return table({
    name: "members",
    rows: members,
    key: (m) => m.member,
    columns: [
      { title: "Member", class: "grow", cell: (m) => h("span.name", { title: m.member }, m.member) },
      {
        title: "Partitions",
        class: "grow",
        cell: (m) => (m.partitions.length > 0 ? h("span.name", rangesText(m.partitions)) : muted("standing by")),
      },
      { title: "Lag", class: "num", cell: (m) => count(sum(m.partitions, (p) => partitions[p]?.lag)) },
    ],
  });
}

/** @param {Group} group */
function partitionsTable({ topic, group, partitions }) {
  const worst = Math.max(...partitions.map((p) => p.lag ?? 0));
  const next = (/** @type {import("../api/types.js").GroupPartition} */ p) =>
    link(["topics", topic, "records"], { partition: p.partition, from: "offset", at: p.committed_offset });
  return table({
    rows: partitions,
    key: (p) => p.partition,
    columns: [
      { title: "Partition", class: "narrow", cell: (p) => p.partition, sort: (p) => p.partition },
      { title: "Member", class: "grow wide", cell: (p) => h("span.name", p.member ?? muted("none")), sort: (p) => p.member ?? "" },
      {
        title: "Committed",
        class: "num",
        cell: (p) => h("a", { href: next(p), title: "Show the records that the group reads next" }, p.committed_offset),
      },
      { title: "End", class: "num", cell: (p) => p.end_offset ?? UNKNOWN },
      { title: "Lag", class: "num gauged", cell: (p) => gauge(count(p.lag), (p.lag ?? 0) / worst), sort: (p) => p.lag },
      { title: "Trend", class: "narrow wide", cell: (p) => trendSparkline(lagHistory(topic, group, p.partition)) },
      ...progressColumns,
    ],
  });
}

/**
 * @param {string} topic
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function groupScreen(topic, name, signal) {
  if (!hasRight("read", topic)) return () => emptyPlaceholder("lock", "This token may not read the topic's groups", `${missingGrant("read", topic)}.`);
  const loaded = watch(signal, 2000, async () => ({ ofTopic: await getTopic(topic, signal), group: await getGroup(topic, name, signal) }));
  const disabledReason = missingGrant("admin", topic);
  return () => {
    const { value } = loaded;
    return [
      pageHead({
        title: name,
        trail: [["Groups", link(["groups"])], [topic, link(["topics", topic, "groups"])]],
        beside: value && !loaded.error && groupStatus(value.group.members.length),
        actions: value && [
          button("Delete group", () => openDeleteGroupDialog(value.group), { icon: "trash", kind: "danger", disabledReason }),
          button("Reset offsets", () => openGroupReset(value.group, value.ofTopic), { icon: "rewind", kind: "primary", disabledReason }),
        ],
      }),
      whenLoaded(loaded, ({ group }) => [
        h("div.pair",
          lagCard("Lag", "partition", { value: group.partitions.map((p) => ({ label: String(p.partition), value: p.lag })) },
            lagHistory(topic, name)),
          card("Members", null, membersTable(group))),
        card("Partitions", null, partitionsTable(group)),
      ]),
    ];
  };
}
