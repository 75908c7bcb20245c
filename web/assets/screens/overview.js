// This is the start screen, which summarizes the cluster's health, traffic and consumer lag.

import { curlCommand } from "../api/curl.js";
import { lagHistory, listGroups } from "../api/lag.js";
import { getRates, listTopics } from "../api/resources.js";
import { topicPatternsWithRight } from "../api/session.js";
import { h } from "../lib/dom.js";
import { bytes, compactNumber, count, plural, sum, UNKNOWN } from "../lib/format.js";
import { link } from "../lib/route.js";
import { watch } from "../lib/watch.js";
import { copyableCommand } from "../ui/export.js";
import { card, gauge, pageHead, stats, topicLink } from "../ui/parts.js";
import { emptyPlaceholder, notice, whenLoaded } from "../ui/states.js";
import { table } from "../ui/table.js";
import { brokerColumns } from "./brokers.js";
import { groupColumns } from "./groups.js";
import { clusterHealth } from "./health.js";
import { lagCard } from "./lag.js";
import { createTopicButton } from "./topic-form.js";
import { rateStat, throughputCard } from "./traffic.js";

const TOP = 5;

/** Returns the placeholder that is shown when there are no topics to list. */
export function noTopicsView() {
  if (topicPatternsWithRight("admin").length === 0) return emptyPlaceholder("lock", "No topics to show", "This token's grants match no topic.");
  return emptyPlaceholder("topics", "Create your first topic", "A topic is a named log that producers append to and consumers read.",
    [createTopicButton(), copyableCommand(curlCommand("v1/topics", { body: '{"name":"orders","partitions":3}' }))]);
}

/** @param {import("../api/types.js").Rates} rates */
function busiestTopicsTable({ topics }) {
  if (topics.length === 0) return emptyPlaceholder("overview", "No traffic in the last 10 seconds");
  const peak = Math.max(...topics.map((t) => t.records_in));
  return table({
    rows: topics.slice(0, TOP),
    key: (t) => t.topic,
    columns: [
      { title: "Topic", class: "grow", cell: (t) => topicLink(t.topic) },
      { title: "In/s", class: "num gauged", cell: (t) => gauge(compactNumber(t.records_in), t.records_in / peak) },
      { title: "Bytes in/s", class: "num wide", cell: (t) => bytes(t.bytes_in) },
      { title: "Out/s", class: "num", cell: (t) => compactNumber(t.records_out) },
    ],
  });
}

/** @param {import("../api/types.js").GroupSummary[]} groups */
function mostLaggingGroupsTable(groups) {
  if (groups.length === 0) return emptyPlaceholder("groups", "No consumer groups");
  const { group, topic, lag, lagTrend } = groupColumns(groups);
  const rows = [...groups].sort((a, b) => (b.lag ?? Infinity) - (a.lag ?? Infinity)).slice(0, TOP);
  return table({ rows, key: (g) => `${g.topic}/${g.group}`,
    columns: [group, topic, lag, lagTrend].map((column) => ({ ...column, sort: undefined })) });
}

/**
 * Returns a bar for each of the topics whose groups are furthest behind, and one for all other topics together.
 * @param {import("../api/types.js").GroupSummary[]} groups
 */
function lagByTopic(groups) {
  /** @type {Map<string, typeof groups>} */
  const byTopic = new Map();
  for (const g of groups) byTopic.set(g.topic, [...(byTopic.get(g.topic) ?? []), g]);
  const bars = [...byTopic].map(([label, ofTopic]) => ({ label, value: sum(ofTopic, (g) => g.lag) }))
    .sort((a, b) => (b.value ?? Infinity) - (a.value ?? Infinity));
  const others = bars.slice(TOP);
  return others.length > 1 ? [...bars.slice(0, TOP), { label: `${count(others.length)} others`, value: sum(others, (b) => b.value) }] : bars;
}

/** @param {string} screen */
const viewAllLink = (screen) => h("a.more", { href: link([screen]) }, `All ${screen}`);

/**
 * @param {AbortSignal} signal
 * @param {import("../lib/watch.js").Loaded<import("../api/types.js").Cluster>} cluster
 */
export function overviewScreen(signal, cluster) {
  const topics = watch(signal, 5000, () => listTopics(signal));
  const rates = watch(signal, 1000, () => getRates(signal));
  const groups = watch(signal, 2000, () => listGroups(signal));

  return () => [
    pageHead({ title: "Overview" }),
    whenLoaded(cluster, (c) => {
      const health = clusterHealth(c);
      return [
        !cluster.error && notice(health.tone, h("strong", `${health.word}. `), health.text),
        stats([
          ["Brokers up", `${c.brokers.filter((b) => b.alive).length} of ${c.brokers.length}`,
            c.controller === null ? "no controller" : `broker ${c.controller} is the controller`],
          ["Topics", count(topics.value?.length),
            topics.value ? plural(sum(topics.value, (t) => t.partitions) ?? 0, "partition") : UNKNOWN],
          rateStat(rates.value, "in"),
          rateStat(rates.value, "out"),
          ["Lag", compactNumber(groups.value && sum(groups.value, (g) => g.lag)),
            groups.value ? `in ${plural(groups.value.length, "group")}` : UNKNOWN],
        ]),
        topics.value?.length === 0
          ? h("section.card", noTopicsView())
          : h("div.pair",
            throughputCard(rates),
            lagCard("Consumer lag", "topic", { ...groups, value: groups.value && lagByTopic(groups.value) }, lagHistory()),
            card("Busiest topics", viewAllLink("topics"), whenLoaded(rates, busiestTopicsTable)),
            card("Groups furthest behind", viewAllLink("groups"), whenLoaded(groups, mostLaggingGroupsTable))),
        card("Brokers", h("a.more", { href: link(["brokers"]) }, "Manage"),
          table({ rows: c.brokers, key: (b) => b.id, columns: brokerColumns(c) })),
      ];
    }),
  ];
}
