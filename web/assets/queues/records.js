// This module is the tab that lists a queue's dead, leased or waiting records, a page at a time.

import { listQueueRecords } from "../api/queues.js";
import { hasRight } from "../api/session.js";
import { h } from "../lib/dom.js";
import { count, dateTime, plural, relativeTime } from "../lib/format.js";
import { singleValueCache } from "../lib/lifetime.js";
import { setParams } from "../lib/route.js";
import { watch } from "../lib/watch.js";
import { recordPanel } from "../records/detail.js";
import { KEY_COLUMN, recordList, timeText, VALUE_COLUMN } from "../records/list.js";
import { facts, muted } from "../ui/parts.js";
import { emptyPlaceholder, whenLoaded } from "../ui/states.js";
import { pager } from "../ui/table.js";
import { deadRecordButtons } from "./dead.js";
import { isOffline, offlineView, partitionErrorsNotice } from "./state.js";

/** @typedef {import("../api/types.js").Queue} Queue */
/** @typedef {import("../api/queues.js").QueueRecord} QueueRecord */
/** @typedef {import("../api/queues.js").RecordState} RecordState */
/** @typedef {import("../records/list.js").RecordColumn<QueueRecord>} Column */

const PAGE_RECORDS = 50;

/** For each state of a queue's records, this gives the time that the list shows and the text for an empty list. */
const STATES = /** @type {const} */ ({
  dead: { time: "failed_at", label: "Failed", about: "A record is dead when a worker rejects it or its last attempt fails." },
  leased: { time: "lease_expires", label: "Lease ends", about: "A record is leased while a worker holds it." },
  waiting: {
    time: "due",
    label: "Due",
    about: "A record waits for its delay or for its next attempt. A delayed record is listed once the queue has read it.",
  },
});

/**
 * @param {RecordState} state
 * @returns {Column[]}
 */
function columnsForRecordState(state) {
  const { time, label } = STATES[state];
  return [
    { title: "Attempt", class: "num attempt wide", cell: (r) => r.attempt },
    { title: label, class: "time wide", cell: (r) => (r[time] ? timeText(Number(r[time])) : muted("none")) },
    { title: state === "dead" ? "Error" : "Last error", class: "error", cell: (r) => r.error || muted("none") },
    KEY_COLUMN,
    VALUE_COLUMN,
  ];
}

/**
 * Renders the delivery details, such as the attempts and the last error, of the record that the user has opened.
 * @param {Queue} q
 * @param {RecordState} state
 * @param {QueueRecord} r
 */
function deliveryView(q, state, r) {
  /** @type {[string, number | null | undefined][]} */
  const times = [["Failed", r.failed_at], ["Lease ends", r.lease_expires], ["Due", r.due]];
  return h("div.detail-body",
    facts([
      ["Attempt", q.max_attempts > 0 ? `${r.attempt} of ${q.max_attempts}` : r.attempt],
      ...times.flatMap(([label, ms]) =>
        (ms ? [/** @type {[string, import("../lib/dom.js").Child]} */ ([label, [dateTime(ms), " ", muted(relativeTime(ms))]])] : [])),
    ]),
    r.error && h("pre.value.error", { tabindex: 0, role: "group", "aria-label": "Error" }, r.error),
    state === "dead" && h("div.actions", deadRecordButtons(q, [r], { suffix: " record" })));
}

/**
 * Returns the column of checkboxes that add the records' ids to `selected`.
 * @param {QueueRecord[]} records
 * @param {Set<string>} selected
 * @returns {Column}
 */
function selectionColumn(records, selected) {
  /**
   * @param {string} label
   * @param {QueueRecord[]} covered
   */
  function checkbox(label, covered) {
    const checked = covered.every((r) => selected.has(r.id));
    const onchange = () => covered.forEach((r) => (checked ? selected.delete(r.id) : selected.add(r.id)));
    return h("label.check", h("input", { type: "checkbox", "aria-label": label, checked, onchange }));
  }
  return {
    title: checkbox("Select this page", records),
    class: "pick",
    cell: (r) => checkbox(`Select record ${r.offset} of partition ${r.partition}`, [r]),
  };
}

/**
 * @param {AbortSignal} signal
 * @param {RecordState} state
 */
export function queueRecordsTab(signal, state) {
  const [pages, panel] = [singleValueCache(signal), recordPanel(signal)];
  /** The paging cursors (the API's "after" parameter) of every page up to the current one. */
  const cursors = [""];

  /**
   * Keeps reloading the current page of records, and deselects the records that are no longer on it.
   * @param {Queue} q
   * @param {AbortSignal} lifetime
   */
  function openPage(q, lifetime) {
    const query = { state, after: cursors[cursors.length - 1], limit: PAGE_RECORDS };
    /** @type {Set<string>} */
    const selected = new Set();
    const loaded = watch(lifetime, 2000, async () => {
      const page = await listQueueRecords(q, query, lifetime);
      for (const id of selected) if (!page.records.some((r) => r.id === id)) selected.delete(id);
      // Go back when the last page has become empty, for example after its records were redriven.
      if (page.records.length === 0 && !page.next && !page.errors && query.after && !lifetime.aborted) cursors.pop();
      return page;
    });
    return { loaded, selected };
  }

  /**
   * @param {Queue} q
   * @param {import("../api/queues.js").QueueRecordPage} page
   * @param {Set<string>} selected
   * @param {string} openID
   */
  function pageView(q, { records, next, errors }, selected, openID) {
    const editable = state === "dead" && hasRight("admin", q.topic);
    /** @type {Column[]} */
    const tools = editable ? [{ title: "", class: "tools wide", cell: (r) => deadRecordButtons(q, [r], { inRow: true }) }] : [];
    return [
      partitionErrorsNotice(errors, "Their records are missing from this list."),
      records.length > 0
        ? recordList(records, openID, (r) => setParams({ open: r.id }), [...columnsForRecordState(state), ...tools],
          editable ? [selectionColumn(records, selected)] : [])
        : !errors && emptyPlaceholder(state === "dead" ? "good" : "queues", `No ${state} records`, STATES[state].about),
      (next || cursors.length > 1) &&
        pager(`Page ${cursors.length}`, cursors.length > 1 && (() => cursors.pop()),
          next ? () => cursors.at(-1) === next || cursors.push(next) : false),
    ];
  }

  /**
   * @param {Queue} q
   * @param {import("../api/types.js").Topic} topic
   */
  return (q, topic) => {
    // A new cache key aborts the page's repeated requests, which would fail while the queue
    // is offline.
    if (isOffline(q)) return pages("offline", () => h("section.card", offlineView()));
    const { loaded, selected } = pages(cursors.join(), (lifetime) => openPage(q, lifetime));
    const records = loaded.value?.records ?? [];
    const chosen = records.filter((r) => selected.has(r.id));
    const { openID, detail } = panel(topic, records, (r) => deliveryView(q, state, r));
    return h("div.browser", { class: detail && "split" },
      h("section.card.deliveries", { "aria-label": "Records" },
        Boolean(q[state]) && h("header",
          h("h2", plural(q[state] ?? 0, `${state} record`), chosen.length > 0 && muted(` · ${count(chosen.length)} selected`)),
          state === "dead" &&
            h("div.bulk", chosen.length > 0
              ? deadRecordButtons(q, chosen, { suffix: " selected" })
              : deadRecordButtons(q, "all", { suffix: " all" }))),
        whenLoaded(loaded, (page) => pageView(q, page, selected, openID))),
      detail);
  };
}
