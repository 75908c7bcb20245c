// This module turns a queue's state into a status label, headline numbers and notices that explain it.

import { missingGrant } from "../api/session.js";
import { h } from "../lib/dom.js";
import { brokersText, count, dateTime, durationText, plural, UNKNOWN } from "../lib/format.js";
import { link } from "../lib/route.js";
import { queueHref, stats, status } from "../ui/parts.js";
import { capitalized, emptyPlaceholder, notice, withoutAdvice } from "../ui/states.js";

/** @typedef {import("../api/types.js").Queue} Queue */

const MAX_ERRORS = 5;

/** @type {Record<string, import("../ui/parts.js").Tone>} */
const TONES = { running: "good", paused: "plain", offline: "bad" };

/**
 * Returns a label for the queue's state. A state that this page does not know is shown as a warning.
 * @param {Queue} q
 */
export function queueStatus({ state, errors = [] }) {
  if (state === "running" && errors.length > 0) return status("warn", "Degraded");
  return status(TONES[state] ?? "warn", state[0].toUpperCase() + state.slice(1).replaceAll("_", " "));
}

/** @param {Queue} q */
export const isOffline = (q) => q.backlog === null;

/**
 * Returns the backlog as text. It ends in "+" if it leaves out partitions that did not answer.
 * @param {Queue} q
 */
export const backlogText = (q) => count(q.backlog) + (q.errors?.length ? "+" : "");

/** @param {Queue} q */
export const oldestDueText = (q) => (isOffline(q) ? UNKNOWN : q.oldest_due === null ? "none" : durationText(Date.now() - q.oldest_due));

/**
 * Renders a count that should be zero, and highlights it in the colour that `tone` names if it is not.
 * @param {"warn" | "bad"} tone
 * @param {number | null} n
 */
const faultCount = (tone, n) => (n ? h("span.toned", { class: tone }, count(n)) : count(n));

/** @param {Queue} q */
export const queueStats = (q) =>
  stats([
    ["Backlog", backlogText(q), "not yet handed out"],
    ["Leased", count(q.leased), q.push ? "being sent" : "held by workers"],
    ["Waiting", count(q.waiting), "delayed or to be retried"],
    ["Dead", faultCount("bad", q.dead), "set aside after failing"],
    ["Oldest due", oldestDueText(q), q.oldest_due === null ? "due but not finished" : `since ${dateTime(q.oldest_due).slice(0, -4)}`],
    ["Done", count(q.done), "acknowledged"],
    ["Expired", faultCount("bad", q.expired), "removed by retention"],
    ["Filter errors", faultCount("warn", q.filter_errors), "passed over"],
  ]);

/**
 * Returns a notice that lists the partitions that could not be read, if there are any.
 * @param {import("../api/types.js").PartitionError[] | undefined} errors
 * @param {string} consequence
 */
export const partitionErrorsNotice = (errors = [], consequence) =>
  errors.length > 0 && notice("warn",
    h("strong", `${plural(errors.length, "partition")} of the topic cannot be read. `), consequence,
    errors.slice(0, MAX_ERRORS).map((e) =>
      h("p", !e.message.startsWith("partition ") && `Partition ${e.partition}: `, withoutAdvice(e.message))),
    errors.length > MAX_ERRORS && h("p", `And ${count(errors.length - MAX_ERRORS)} more.`));

/**
 * Returns the notice for a paused queue. It is a warning, with the reason, if no user paused the queue.
 * @param {Queue} q
 */
function pausedNotice(q) {
  const reason = !isOffline(q) && q.reason;
  return notice(reason ? "warn" : "info", h("strong", "This queue is paused. "),
    q.push ? "It starts no requests." : "It hands out no records. Workers can still finish those that they hold.",
    reason && h("p", capitalized(reason)));
}

/**
 * Returns a notice for everything about the queue that needs an explanation.
 * @param {Queue} q
 */
export const queueNotices = (q) => [
  isOffline(q) && notice("bad", h("strong", "This queue is offline. "),
    "No records are delivered, and the counts are unknown, until it has an owner again. Its log is in sync on ",
    h("a", { href: link(["brokers"]) }, brokersText(q.isr)), ".", q.reason && h("p", withoutAdvice(q.reason))),
  q.state === "stalled" && notice("warn", h("strong", "This queue has stopped reading its topic. "),
    "It or its owner has reached the limit on open records, which are those that are read but not finished. ",
    "It goes on when workers finish some, or when ", h("a", { href: queueHref(q, "dead") }, "dead records"), " are discarded."),
  q.state === "backing_off" && notice("warn", h("strong", "The endpoint is unavailable. "),
    "The queue sends one request at a time until it answers. These requests use up no attempts."),
  q.paused && pausedNotice(q),
  partitionErrorsNotice(q.errors, "The queue goes on with the others. The backlog leaves out the unread records that it cannot reach."),
  Boolean(q.expired) && notice("warn", h("strong", `Retention has removed ${plural(q.expired ?? 0, "unfinished record")}. `),
    q.push ? "Raise the " : "Add workers or raise the ", h("a", { href: link(["topics", q.topic, "settings"]) }, "topic's retention"), " to lose no more."),
  missingGrant("admin", q.topic) && notice("info",
    `This token may look at the queue but not change it. That needs the grant admin:${q.topic}.`),
];

/** Returns the placeholder for content that only the queue's owner can supply. */
export const offlineView = () =>
  emptyPlaceholder("bad", "Not known while the queue is offline", "This fills in by itself when the queue is back.");
