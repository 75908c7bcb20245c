// This module lists work queues, either of the whole cluster or of one topic.

import { curlCommand } from "../api/curl.js";
import { countHistory, listQueues } from "../api/queues.js";
import { queuePath } from "../api/resources.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { watch } from "../lib/watch.js";
import { trendSparkline } from "../ui/chart.js";
import { filterBySearch, searchBox } from "../ui/controls.js";
import { copyableCommand } from "../ui/export.js";
import { badge, card, pageHead, queueHref, queueLink, topicLink } from "../ui/parts.js";
import { emptyPlaceholder, whenLoaded } from "../ui/states.js";
import { table } from "../ui/table.js";
import { createQueueButton } from "./form.js";
import { backlogText, oldestDueText, queueStatus } from "./state.js";

/** @typedef {import("../api/types.js").Queue} Queue */

/** @param {Queue} q */
const stateCell = (q) => [
  h("span", { title: q.state === "backing_off" ? q.push_status?.last_error : q.reason }, queueStatus(q)),
  q.push && h("span.wide", { title: q.push.url }, badge("info", "push")),
];

/** @type {import("../ui/table.js").Column<Queue>[]} */
const COLUMNS = [
  { title: "Queue", class: "grow", cell: (q) => [queueLink(q), h("span.name.muted.phone", q.topic)], sort: (q) => q.queue },
  { title: "Topic", class: "grow wide", cell: (q) => topicLink(q.topic), sort: (q) => q.topic },
  { title: "State", cell: stateCell, sort: (q) => q.state },
  { title: "Backlog", class: "num", cell: backlogText, sort: (q) => q.backlog },
  { title: "Trend", class: "narrow wide", cell: (q) => trendSparkline(countHistory(q, "backlog")) },
  { title: "Oldest due", class: "num wide", cell: oldestDueText, sort: (q) => q.oldest_due && Date.now() - q.oldest_due },
  { title: "Leased", class: "num wide", cell: (q) => count(q.leased), sort: (q) => q.leased },
  { title: "Waiting", class: "num wide", cell: (q) => count(q.waiting), sort: (q) => q.waiting },
  {
    title: "Dead",
    class: "num",
    cell: (q) => (q.dead ? h("a.bad.toned", { href: queueHref(q, "dead"), title: "Show the dead records" }, count(q.dead)) : count(q.dead)),
    sort: (q) => q.dead,
  },
];

/**
 * @param {AbortSignal} signal
 * @param {string} [ofTopic]
 */
function queueListing(signal, ofTopic) {
  const queues = watch(signal, 2000, () => listQueues(signal, ofTopic));
  const columns = COLUMNS.filter(({ title }) => !ofTopic || title !== "Topic");

  /** @param {Queue[]} all */
  function listing(all) {
    if (all.length === 0) {
      return emptyPlaceholder("queues", "No queues",
        "A queue hands a topic's records to workers one by one, and retries those that fail. " +
          "Create one with the button above, or from a shell:",
        copyableCommand(curlCommand(queuePath({ topic: ofTopic ?? "orders", queue: "mail" }), { method: "PUT" })));
    }
    const rows = filterBySearch(all, (q) => `${q.queue} ${q.topic}`);
    return rows.length > 0
      ? table({ rows, columns, key: (q) => `${q.topic}/${q.queue}` })
      : emptyPlaceholder("search", "No queue or topic has that in its name");
  }
  return () => whenLoaded(queues, listing);
}

/**
 * @param {AbortSignal} signal
 * @param {string} topic
 */
export function queuesTab(signal, topic) {
  const listing = queueListing(signal, topic);
  return () => card("Queues", createQueueButton(topic), listing());
}

/** @param {AbortSignal} signal */
export function queuesScreen(signal) {
  const listing = queueListing(signal);
  return () => [pageHead({ title: "Queues", actions: [searchBox("Search queues"), createQueueButton()] }), h("section.card", listing())];
}
