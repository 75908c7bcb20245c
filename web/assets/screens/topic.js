// This screen shows one topic: its headline numbers, and tabs for records, keys, partitions, groups, queues,
// sources, traffic and settings.

import { sendJSON } from "../api/client.js";
import { getRates, getTopic, listPartitions, recordCountOf, recordCountText, topicPath } from "../api/resources.js";
import { hasRight, missingGrant } from "../api/session.js";
import { h } from "../lib/dom.js";
import { bytes, count, plural, sum } from "../lib/format.js";
import { singleValueCache } from "../lib/lifetime.js";
import { link, pathSegments } from "../lib/route.js";
import { retentionText } from "../lib/units.js";
import { watch } from "../lib/watch.js";
import { queuesTab } from "../queues/list.js";
import { recordsTab } from "../records/browser.js";
import { keysTab } from "../records/keys.js";
import { openProduceDialog } from "../records/produce.js";
import { button } from "../ui/controls.js";
import { runWithToast } from "../ui/dialog.js";
import { card, facts, pageHead, stats, tabBar } from "../ui/parts.js";
import { settingFacts } from "../ui/settings.js";
import { emptyPlaceholder, whenLoaded } from "../ui/states.js";
import { groupListing } from "./groups.js";
import { partitionsStatus } from "./health.js";
import { partitionsTab } from "./partitions.js";
import { sourcesTab } from "./sources.js";
import { openDeleteTopicDialog, openEditTopicDialog, topicSettings } from "./topic-form.js";
import { rateStat, throughputCard } from "./traffic.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../api/types.js").Topic} Topic */

/**
 * Returns the button that starts compaction and compression, if the topic uses either.
 * @param {Topic} topic
 */
function compactButton({ name, compact, compression }) {
  const [label, started] = compact ? ["Compact now", "Compacting"] : ["Compress now", "Compressing"];
  const start = () => runWithToast(label, () => sendJSON("POST", `${topicPath(name)}/compact`).then(() => `${started} ${name}`));
  return (compact || compression === "zstd") && button(label, start, { disabledReason: missingGrant("admin", name) });
}

/** @param {Topic} topic */
function retentionNote({ compact, retention }) {
  if (retention !== "forever") return `${compact ? "compacted, " : ""}kept for ${retentionText(retention)}`;
  return compact ? "latest of each key kept" : "kept forever";
}

/** @param {import("../api/types.js").Partition[]} partitions */
function sizeNote(partitions) {
  const saved = sum(partitions, (p) => p.saved_bytes ?? 0);
  return saved ? `of one copy, ${bytes(saved)} saved` : "of one copy";
}

/** @param {Topic} topic */
function settingsTab(topic) {
  const disabledReason = missingGrant("admin", topic.name);
  return [
    card("Settings", button("Change", () => openEditTopicDialog(topic), { icon: "edit", disabledReason }),
      facts([...settingFacts(topicSettings(topic.compact), topic), ["ID", h("span.mono", topic.id)]])),
    card("Delete this topic", button("Delete topic", () => openDeleteTopicDialog(topic), { icon: "trash", kind: "danger", disabledReason }),
      h("p.note", "Deleting it removes its records from every broker, its queues and its groups' offsets.")),
  ];
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 * @param {import("../lib/watch.js").Loaded<import("../api/types.js").Cluster>} cluster
 */
export function topicScreen(name, signal, cluster) {
  // The two requests run in sequence, because a search may already be using half of the browser's connections.
  const loaded = watch(signal, 2000, async () => ({
    topic: await getTopic(name, signal),
    partitions: await listPartitions(name, signal),
  }));
  const rates = watch(signal, 2000, () => getRates(signal, name));
  const tabs = singleValueCache(signal);
  const unreadable = () => emptyPlaceholder("lock", "This token may not read the topic", `${missingGrant("read", name)}.`);

  /** @type {Record<string, (lifetime: AbortSignal) => (topic: Topic, partitions: import("../api/types.js").Partition[]) => Child>} */
  const makers = {
    records: (lifetime) => (hasRight("read", name) ? recordsTab(lifetime) : unreadable),
    keys: (lifetime) => (hasRight("read", name) ? keysTab(lifetime) : unreadable),
    partitions: (lifetime) => partitionsTab(name, lifetime, cluster),
    groups: (lifetime) => (hasRight("read", name) ? groupListing(lifetime, name) : unreadable),
    queues: (lifetime) => (hasRight("read", name) ? queuesTab(lifetime, name) : unreadable),
    sources: (lifetime) => sourcesTab(lifetime, name),
    traffic: () => () => throughputCard(rates),
    settings: () => settingsTab,
  };

  return () => {
    const { value } = loaded;
    const lacking = value?.topic.compact ? "queues" : "keys";
    const shown = Object.keys(makers).filter((tab) => tab !== lacking);
    const current = shown.find((tab) => tab === pathSegments()[2]) ?? (hasRight("read", name) ? "records" : "partitions");
    return [
      pageHead({
        title: name,
        trail: [["Topics", link(["topics"])]],
        beside: value && !loaded.error && partitionsStatus(value.partitions, value.topic, cluster.value),
        actions: value && [
          compactButton(value.topic),
          button("Produce", () => openProduceDialog(value.topic), { icon: "send", kind: "primary", disabledReason: missingGrant("write", name) }),
        ],
      }),
      whenLoaded(loaded, ({ topic, partitions }) => [
        stats([
          ["Records", recordCountText(topic, sum(partitions, recordCountOf)), retentionNote(topic)],
          ["Size", bytes(sum(partitions, (p) => p.size_bytes)), sizeNote(partitions)],
          ["Partitions", count(topic.partitions), `${plural(topic.replicas, "replica")} each`],
          rateStat(rates.value, "in"),
          rateStat(rates.value, "out"),
        ]),
        tabBar("Topic", shown, current, (tab) => link(["topics", name, tab])),
        h("div.stack", { key: current }, tabs(current, makers[current])(topic, partitions)),
      ]),
    ];
  };
}
