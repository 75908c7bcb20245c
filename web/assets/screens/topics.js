// The list of topics.

import { codeOf } from "../api/client.js";
import { getRates, listPartitions, listTopics, recordsIn } from "../api/resources.js";
import { h, redraw } from "../lib/dom.js";
import { brief, bytes, count, sum, UNKNOWN } from "../lib/format.js";
import { inTurns, sleep, slot } from "../lib/lifetime.js";
import { retentionText } from "../lib/units.js";
import { watch } from "../lib/watch.js";
import { searchBox, searched } from "../ui/controls.js";
import { badge, muted, pageHead, topicLink } from "../ui/parts.js";
import { empty, whenLoaded } from "../ui/states.js";
import { pageOf, table } from "../ui/table.js";
import { partitionsStatus } from "./health.js";
import { firstTopic } from "./overview.js";
import { createTopicButton } from "./topic-form.js";

/** @typedef {import("../api/types.js").Partition} Partition */
/** @typedef {import("../api/types.js").Topic} Topic */

/** Typing a search changes the rows with each key. */
const SETTLE_MS = 150;

/**
 * @param {AbortSignal} signal
 * @param {import("../lib/watch.js").Loaded<import("../api/types.js").Cluster>} cluster
 */
export function topicsScreen(signal, cluster) {
  const topics = watch(signal, 5000, () => listTopics(signal));
  const rates = watch(signal, 2000, async () => new Map((await getRates(signal)).topics.map((t) => [t.topic, t])));
  /**
   * By topic id. They take a call for each topic, so only the rows in view get them.
   * @type {Map<string, Partition[]>}
   */
  const partitions = new Map();
  const inView = slot(signal);

  /**
   * @param {Topic[]} shown
   * @param {AbortSignal} life
   */
  async function loadPartitions(shown, life) {
    await sleep(SETTLE_MS, life);
    await inTurns(shown, async (topic) => {
      try {
        partitions.set(topic.id, await listPartitions(topic.name, life));
      } catch (error) {
        if (codeOf(error)) partitions.delete(topic.id);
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
   * @param {"records_in" | "records_out"} way
   * @returns {import("../ui/table.js").Column<Topic>}
   */
  const rate = (title, way) => {
    const sort = (/** @type {Topic} */ t) => rates.value && (rates.value.get(t.name)?.[way] ?? 0);
    return { title, class: "num wide", sort, cell: (t) => (sort(t) ? brief(sort(t)) : muted(brief(sort(t)))) };
  };
  /** @type {import("../ui/table.js").Column<Topic>[]} */
  const columns = [
    { title: "Topic", class: "grow", cell: (t) => topicLink(t.name), sort: (t) => t.name },
    { title: "State", cell: ofPartitions((list, topic) => partitionsStatus(list, topic, cluster.value)) },
    { title: "Partitions", class: "num wide", cell: (t) => count(t.partitions), sort: (t) => t.partitions },
    { title: "Replicas", class: "num wide", cell: (t) => t.replicas, sort: (t) => t.replicas },
    { title: "Records", class: "num", cell: ofPartitions((list) => count(sum(list, recordsIn))) },
    { title: "Size", class: "num wide", cell: ofPartitions((list) => bytes(sum(list, (p) => p.size_bytes))) },
    rate("In/s", "records_in"),
    rate("Out/s", "records_out"),
    { title: "Retention", class: "num wide", cell: (t) => retentionText(t.retention) },
  ];

  /** @param {Topic[]} list */
  function listing(list) {
    if (list.length === 0) return firstTopic();
    const found = { columns, rows: searched(list, (t) => t.name), key: (/** @type {Topic} */ t) => t.id };
    const { shown } = pageOf(found);
    inView(shown.map((t) => t.id).sort().join(), (life) => watch(life, 5000, () => loadPartitions(shown, life)));
    return shown.length > 0 ? table(found) : empty("search", "No topic's name has that in it");
  }

  return () => [
    pageHead({ title: "Topics", beside: topics.value && badge("plain", count(topics.value.length)),
      actions: [searchBox("Search topics"), createTopicButton()] }),
    h("section.card", whenLoaded(topics, listing)),
  ];
}
