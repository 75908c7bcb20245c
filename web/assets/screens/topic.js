// This screen shows one topic: its headline numbers, and tabs for records, partitions, groups, queues, sources,
// traffic and settings.

import { getJSON } from "../api/client.js";
import { getRates, listPartitions, recordCountOf, topicPath } from "../api/resources.js";
import { hasRight, missingGrant } from "../api/session.js";
import { h } from "../lib/dom.js";
import { bytes, count, plural, sum } from "../lib/format.js";
import { singleValueCache } from "../lib/lifetime.js";
import { link, pathSegments } from "../lib/route.js";
import { retentionText } from "../lib/units.js";
import { watch } from "../lib/watch.js";
import { queuesTab } from "../queues/list.js";
import { recordsTab } from "../records/browser.js";
import { openProduceDialog } from "../records/produce.js";
import { button } from "../ui/controls.js";
import { card, facts, pageHead, stats, tabBar } from "../ui/parts.js";
import { settingFacts } from "../ui/settings.js";
import { emptyPlaceholder, whenLoaded } from "../ui/states.js";
import { groupListing } from "./groups.js";
import { partitionsStatus } from "./health.js";
import { partitionsTab } from "./partitions.js";
import { sourcesTab } from "./sources.js";
import { openDeleteTopicDialog, openEditTopicDialog, SETTINGS } from "./topic-form.js";
import { rateStat, throughputCard } from "./traffic.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../api/types.js").Topic} Topic */

/** @param {Topic} topic */
function settingsTab(topic) {
  const disabledReason = missingGrant("admin", topic.name);
  return [
    card("Settings", button("Change", () => openEditTopicDialog(topic), { icon: "edit", disabledReason }),
      facts([...settingFacts(SETTINGS, topic), ["ID", h("span.mono", topic.id)]])),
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
    topic: /** @type {Topic} */ (await getJSON(topicPath(name), signal)),
    partitions: await listPartitions(name, signal),
  }));
  const rates = watch(signal, 2000, () => getRates(signal, name));
  const tabs = singleValueCache(signal);
  const unreadable = () => emptyPlaceholder("lock", "This token may not read the topic", `${missingGrant("read", name)}.`);

  /** @type {Record<string, (lifetime: AbortSignal) => (topic: Topic, partitions: import("../api/types.js").Partition[]) => Child>} */
  const makers = {
    records: (lifetime) => (hasRight("read", name) ? recordsTab(lifetime) : unreadable),
    partitions: (lifetime) => partitionsTab(name, lifetime, cluster),
    groups: (lifetime) => (hasRight("read", name) ? groupListing(lifetime, name) : unreadable),
    queues: (lifetime) => (hasRight("read", name) ? queuesTab(lifetime, name) : unreadable),
    sources: (lifetime) => sourcesTab(lifetime, name),
    traffic: () => () => throughputCard(rates),
    settings: () => settingsTab,
  };

  return () => {
    const current = Object.keys(makers).find((tab) => tab === pathSegments()[2]) ?? (hasRight("read", name) ? "records" : "partitions");
    const { value } = loaded;
    return [
      pageHead({
        title: name,
        trail: [["Topics", link(["topics"])]],
        beside: value && !loaded.error && partitionsStatus(value.partitions, value.topic, cluster.value),
        actions: value &&
          button("Produce", () => openProduceDialog(value.topic), { icon: "send", kind: "primary", disabledReason: missingGrant("write", name) }),
      }),
      whenLoaded(loaded, ({ topic, partitions }) => [
        stats([
          ["Records", count(sum(partitions, recordCountOf)),
            topic.retention === "forever" ? "kept forever" : `kept for ${retentionText(topic.retention)}`],
          ["Size", bytes(sum(partitions, (p) => p.size_bytes)), "of one copy"],
          ["Partitions", count(topic.partitions), `${plural(topic.replicas, "replica")} each`],
          rateStat(rates.value, "in"),
          rateStat(rates.value, "out"),
        ]),
        tabBar("Topic", Object.keys(makers), current, (tab) => link(["topics", name, tab])),
        h("div.stack", { key: current }, tabs(current, makers[current])(topic, partitions)),
      ]),
    ];
  };
}
