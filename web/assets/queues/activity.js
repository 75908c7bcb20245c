// This module is a queue's Activity tab: its endpoint, its counts and rates over time, and commands for an unused queue.

import { curlCommand } from "../api/curl.js";
import { perSecond } from "../api/history.js";
import { countHistory } from "../api/queues.js";
import { getRates, queuePath, recordsPath } from "../api/resources.js";
import { h } from "../lib/dom.js";
import { param, setParams } from "../lib/route.js";
import { watch } from "../lib/watch.js";
import { chart } from "../ui/chart.js";
import { select, valueOf } from "../ui/controls.js";
import { copyableCommand } from "../ui/export.js";
import { card } from "../ui/parts.js";
import { endpointCard } from "./endpoint.js";
import { isOffline, offlineView } from "./state.js";

/** @typedef {import("../api/types.js").Queue} Queue */

const COUNTS = /** @type {const} */ ([
  { what: "backlog", label: "Backlog", color: "lag" },
  { what: "leased", label: "Leased", color: "in" },
  { what: "waiting", label: "Waiting", color: "out" },
  { what: "dead", label: "Dead", color: "dead" },
]);

/** @param {Queue} q */
function gettingStartedCard(q) {
  const produce = curlCommand(recordsPath(q.topic, null), { body: '{"records":[{"value":{"to":"u7"}}]}' });
  const steps = q.push ? [["Produce a record to the topic, and the queue posts it to the endpoint.", produce]] : [
    ["Produce a record to the topic.", produce],
    ["Receive it. The reply has the record and a receipt.", curlCommand(`${queuePath(q)}/receive`, { body: '{"wait":"30s"}' })],
    [`Acknowledge it with that receipt within ${q.lease}, or it is delivered again.`,
      curlCommand(`${queuePath(q)}/ack`, { body: '{"receipts":["RECEIPT"]}' })],
  ];
  return card("Get started", null, h("ol.steps", steps.map(([text, line]) => h("li", h("p", text), copyableCommand(line)))));
}

/**
 * Charts a queue's counts. The user can pick a single count, because a large backlog flattens the other lines.
 * @param {Queue} q
 */
function countsCard(q) {
  const alone = COUNTS.find(({ what }) => what === param("count"));
  const onchange = (/** @type {Event} */ event) => setParams({ count: valueOf(event) });
  return card("Records",
    select({ "aria-label": "Count to show", value: alone?.what ?? "", onchange },
      [["", "All counts"], ...COUNTS.map(({ what, label }) => /** @type {[string, string]} */ ([what, label]))]),
    chart("Records", (alone ? [alone] : COUNTS).map(({ what, label, color }) => ({ label, color, points: countHistory(q, what) }))));
}

/**
 * @param {AbortSignal} signal
 * @param {string} topic
 */
export function activityTab(signal, topic) {
  // The brokers keep the topic's rates, so this chart is full as soon as the tab opens.
  const produced = watch(signal, 1000,
    async () => (await getRates(signal, topic)).samples.map((sample) => ({ time: sample.timestamp, value: sample.records_in })));
  return (/** @type {Queue} */ q) => {
    if (isOffline(q)) return h("section.card", offlineView());
    return [
      endpointCard(q),
      q.done === 0 && q.dead === 0 && gettingStartedCard(q), // The guide stays until a record is done or dead.
      h("div.pair",
        countsCard(q),
        card("Throughput", null, chart("Throughput", [
          { label: "Produced to the topic", color: "in", points: produced.value ?? [] },
          { label: "Done", color: "out", points: perSecond(countHistory(q, "done")) },
        ], { unit: "/s" }))),
    ];
  };
}
