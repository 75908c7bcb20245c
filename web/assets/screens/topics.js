// This screen lists the topics.

import { errorCodeOf } from "../api/client.js";
import { getRates, listPartitions, listTopics, recordCountOf, recordCountText } from "../api/resources.js";
import { h, redraw } from "../lib/dom.js";
import { bytes, compactNumber, count, sum, UNKNOWN } from "../lib/format.js";
import { forEachLimited, singleValueCache, sleep } from "../lib/lifetime.js";
import { retentionText } from "../lib/units.js";
import { watch } from "../lib/watch.js";
import { filterBySearch, searchBox } from "../ui/controls.js";
import { badge, muted, pageHead, topicLink } from "../ui/parts.js";
import { emptyPlaceholder, whenLoaded } from "../ui/states.js";
import { table, visibleRows } from "../ui/table.js";
import { partitionsStatus } from "./health.js";
import { noTopicsView } from "./overview.js";
import { createTopicButton } from "./topic-form.js";

/** @typedef {import("../api/types.js").Partition} Partition */
/** @typedef {import("../api/types.js").Topic} Topic */

/** Partitions are loaded after this delay, because every keystroke in the search box changes which rows are shown. */
const DEBOUNCE_MS = 150;

/**
 * @param {AbortSignal} signal
 * @param {import("../lib/watch.js").Loaded<import("../api/types.js").Cluster>} cluster
 */
export function topicsScreen(signal, cluster) {
  const topics = watch(signal, 5000, () => listTopics(signal));
  const rates = watch(signal, 2000, async () => new Map((await getRates(signal)).topics.map((t) => [t.topic, t])));
  /**
   * The partitions of each topic, by topic id. Loading them takes one request per topic, so they are loaded only for
   * the current page of the table.
   * @type {Map<string, Partition[]>}
   */
  const partitions = new Map();
  const inView = singleValueCache(signal);

  /**
   * @param {Topic[]} shown
   * @param {AbortSignal} lifetime
   */
  async function loadPartitions(shown, lifetime) {
    await sleep(DEBOUNCE_MS, lifetime);
    await forEachLimited(shown, async (topic) => {
      try {
        partitions.set(topic.id, await listPartitions(topic.name, lifetime));
      } catch (error) {
        if (errorCodeOf(error)) partitions.delete(topic.id);
      }
      redraw();
    });
  }

  /** @param {(list: Partition[], topic: Topic) => import("../lib/dom.js").Child} cell */
  const ofPartitions = (cell) => (/** @type {Topic} */ topic) => {
    const list = partitions.get(topic.id);
    return list ? cell(list, topic) : muted(UNKNOWN);
  };
  /**
   * @param {string} title
   * @param {"records_in" | "records_out"} direction
   * @returns {import("../ui/table.js").Column<Topic>}
   */
  const rate = (title, direction) => {
    const sort = (/** @type {Topic} */ t) => rates.value && (rates.value.get(t.name)?.[direction] ?? 0);
    return { title, class: "num wide", sort, cell: (t) => (sort(t) ? compactNumber(sort(t)) : muted(compactNumber(sort(t)))) };
  };
  /** @type {import("../ui/table.js").Column<Topic>[]} */
  const columns = [
    { title: "Topic", class: "grow", cell: (t) => topicLink(t.name), sort: (t) => t.name },
    { title: "State", cell: ofPartitions((list, topic) => partitionsStatus(list, topic, cluster.value)) },
    { title: "Partitions", class: "num wide", cell: (t) => count(t.partitions), sort: (t) => t.partitions },
    { title: "Replicas", class: "num wide", cell: (t) => t.replicas, sort: (t) => t.replicas },
    { title: "Records", class: "num", cell: ofPartitions((list, topic) => recordCountText(topic, sum(list, recordCountOf))) },
    { title: "Size", class: "num wide", cell: ofPartitions((list) => bytes(sum(list, (p) => p.size_bytes))) },
    rate("In/s", "records_in"),
    rate("Out/s", "records_out"),
    { title: "Retention", class: "num wide", cell: (t) => (t.compact && t.retention === "forever" ? "compacted" : retentionText(t.retention)) },
  ];

  /** @param {Topic[]} list */
  function listing(list) {
    if (list.length === 0) return noTopicsView();
    const found = { columns, rows: filterBySearch(list, (t) => t.name), key: (/** @type {Topic} */ t) => t.id };
    const { shown } = visibleRows(found);
    inView(shown.map((t) => t.id).sort().join(), (lifetime) => watch(lifetime, 5000, () => loadPartitions(shown, lifetime)));
    return shown.length > 0 ? table(found) : emptyPlaceholder("search", "No topic's name has that in it");
  }

  return () => [
    pageHead({ title: "Topics", beside: topics.value && badge("plain", count(topics.value.length)),
      actions: [searchBox("Search topics"), createTopicButton()] }),
    h("section.card", whenLoaded(topics, listing)),
  ];
}
