// This screen shows one queue: its state and counts, and tabs for its activity, its open records and its settings.

import { sendJSON } from "../api/client.js";
import { getQueue } from "../api/queues.js";
import { getTopic, queuePath } from "../api/resources.js";
import { hasRight, missingGrant } from "../api/session.js";
import { h } from "../lib/dom.js";
import { brokersText } from "../lib/format.js";
import { singleValueCache } from "../lib/lifetime.js";
import { link, pathSegments } from "../lib/route.js";
import { watch } from "../lib/watch.js";
import { openQueueReset } from "../screens/reset.js";
import { button } from "../ui/controls.js";
import { runWithToast } from "../ui/dialog.js";
import { badge, card, facts, pageHead, queueHref, tabBar } from "../ui/parts.js";
import { settingFact, settingFacts } from "../ui/settings.js";
import { emptyPlaceholder, whenLoaded } from "../ui/states.js";
import { activityTab } from "./activity.js";
import { rotateSecretButton } from "./endpoint.js";
import { openDeleteQueueDialog, openEditQueueDialog, queueSettings } from "./form.js";
import { SHOWN_PUSH_SETTINGS } from "./push-form.js";
import { queueRecordsTab } from "./records.js";
import { isOffline, queueNotices, queueStats, queueStatus } from "./state.js";

/** @typedef {import("../api/types.js").Queue} Queue */
/** @typedef {import("../api/types.js").Topic} Topic */

/** @param {Queue} q */
function pauseButton(q) {
  const [label, done] = q.paused ? ["Resume", "Resumed"] : ["Pause", "Paused"];
  const toggle = () => runWithToast(label, () => sendJSON("PATCH", queuePath(q), { paused: !q.paused }).then(() => `${done} ${q.queue}`));
  return button(label, toggle,
    { icon: q.paused ? "play" : "pause", kind: q.paused ? "primary" : undefined, disabledReason: missingGrant("admin", q.topic) });
}

/**
 * @param {Queue} q
 * @param {Topic} topic
 */
function settingsTab(q, topic) {
  const disabledReason = missingGrant("admin", q.topic);
  return [
    card("Settings", button("Change", () => openEditQueueDialog(q), { icon: "edit", disabledReason }),
      facts([
        ...settingFacts(queueSettings(Boolean(q.push)), q),
        settingFact("Ordering", q.ordering,
          q.ordering === "key" ? "Records with the same key are delivered one at a time, in order" : "No record waits for another"),
        settingFact("Start", q.start, "Where the queue began"),
        settingFact("Owner", q.owner === null ? "none" : `broker ${q.owner}`, "The broker that runs the queue"),
        settingFact("Replicas", brokersText(q.replicas), `Where the queue's log is kept; it is in sync on ${brokersText(q.isr)}`),
      ])),
    q.push && card("Push", rotateSecretButton(q), facts(settingFacts(SHOWN_PUSH_SETTINGS, q.push))),
    card("Reset this queue",
      button("Reset offsets", () => openQueueReset(q, topic),
        { icon: "rewind", kind: "danger", disabledReason: disabledReason || (isOffline(q) ? "The queue is offline" : "") }),
      h("p.note", "A reset moves the queue to another place in the topic, to deliver records again or to skip them.")),
    card("Delete this queue", button("Delete queue", () => openDeleteQueueDialog(q), { icon: "trash", kind: "danger", disabledReason }),
      h("p.note", "Deleting it removes its settings and its progress. The records stay in the topic.")),
  ];
}

/**
 * @param {string} topicName
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function queueScreen(topicName, name, signal) {
  if (!hasRight("read", topicName)) {
    return () => emptyPlaceholder("lock", "This token may not read the topic's queues", `${missingGrant("read", topicName)}.`);
  }
  const loaded = watch(signal, 1000, async () => ({
    topic: await getTopic(topicName, signal),
    queue: await getQueue(topicName, name, signal),
  }));
  const tabs = singleValueCache(signal);

  /** @type {Record<string, (lifetime: AbortSignal) => (queue: Queue, topic: Topic) => import("../lib/dom.js").Child>} */
  const makers = {
    activity: (lifetime) => activityTab(lifetime, topicName),
    dead: (lifetime) => queueRecordsTab(lifetime, "dead"),
    leased: (lifetime) => queueRecordsTab(lifetime, "leased"),
    waiting: (lifetime) => queueRecordsTab(lifetime, "waiting"),
    settings: () => settingsTab,
  };

  return () => {
    const current = Object.keys(makers).find((tab) => tab === pathSegments()[3]) ?? "activity";
    const q = loaded.error ? undefined : loaded.value?.queue;
    return [
      pageHead({
        title: name,
        trail: [["Queues", link(["queues"])], [topicName, link(["topics", topicName, "queues"])]],
        beside: q && [queueStatus(q), q.push && badge("info", "push"), q.owner !== null && h("span.wide", badge("plain", `owner: broker ${q.owner}`))],
        actions: q && pauseButton(q),
      }),
      whenLoaded(loaded, ({ queue, topic }) => [
        queueNotices(queue),
        queueStats(queue),
        tabBar("Queue", Object.keys(makers), current, (tab) => queueHref(queue, tab)),
        h("div.stack", { key: current }, tabs(current, makers[current])(queue, topic)),
      ]),
    ];
  };
}
