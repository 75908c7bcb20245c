// This module is the panel beside the record list that shows the selected record in full.

import { curlCommand } from "../api/curl.js";
import { getRecord } from "../api/records.js";
import { recordsPath } from "../api/resources.js";
import { topicPatternsWithRight } from "../api/session.js";
import { h } from "../lib/dom.js";
import { dateTime, plural, shortened } from "../lib/format.js";
import { objectMembers } from "../lib/json.js";
import { singleValueCache } from "../lib/lifetime.js";
import { param, setParams } from "../lib/route.js";
import { loadOnce } from "../lib/watch.js";
import { button } from "../ui/controls.js";
import { copy } from "../ui/export.js";
import { facts, muted } from "../ui/parts.js";
import { whenLoaded } from "../ui/states.js";
import { keyPreview, TOMBSTONE_TAG } from "./list.js";
import { openProduceDialog } from "./produce.js";
import { valueView } from "./value.js";

/** @typedef {import("../api/records.js").StoredRecord} StoredRecord */
/** @typedef {import("../api/types.js").Topic} Topic */
/** @typedef {import("../lib/dom.js").Child} Child */

const MAX_HEADERS = 100;
const MAX_FIELD_CHARS = 1000;

/** @param {string} text */
const headerText = (text) => h("span.mono", shortened(text, MAX_FIELD_CHARS));

/**
 * @param {string} label
 * @param {number | string} ms
 * @returns {[string, Child]}
 */
const timeFact = (label, ms) => [label, [dateTime(Number(ms)), " ", muted(ms)]];

/**
 * @param {Topic} topic
 * @param {StoredRecord} record
 * @param {string} path where the API returns the record
 */
export function recordContentView(topic, record, path = `${recordsPath(topic.name, record.partition)}/${record.offset}`) {
  const headers = objectMembers(record.headers || "{}");
  const value = record.deleted ? () => h("p", TOMBSTONE_TAG, muted("It marks the key as deleted, and has no value.")) : valueView(record);
  const fields = [
    facts([
      timeFact("Time", record.timestamp),
      ...(record.deliverAt ? [timeFact("Deliver at", record.deliverAt)] : []),
      ["Key", h("span.mono", keyPreview(record, MAX_FIELD_CHARS))],
    ]),
    headers.length > 0 && h("div",
      h("h3", "Headers"),
      facts(headers.slice(0, MAX_HEADERS).map(([name, text]) => [headerText(name), headerText(JSON.parse(text))])),
      headers.length > MAX_HEADERS && muted(`Copy the record to get its other ${plural(headers.length - MAX_HEADERS, "header")}.`)),
  ];
  const actions = h("div.actions",
    button("Copy record", () => copy(record.text, "the record"), { icon: "copy" }),
    button("Copy as curl", () => copy(curlCommand(path), "the command"), { icon: "terminal" }),
    button("Produce again", () => openProduceDialog(topic, record),
      { icon: "send", disabledReason: topicPatternsWithRight("write").length > 0 ? "" : "Needs a write grant" }));
  return () => h("div.detail-body", fields, value(), actions);
}

/**
 * @param {Topic} topic
 * @param {string} id
 * @param {StoredRecord | undefined} listed the record, if the list already has it; otherwise it is fetched
 * @param {AbortSignal} signal
 */
function recordDetail(topic, id, listed, signal) {
  const content = listed
    ? { value: recordContentView(topic, listed) }
    : loadOnce(async () => recordContentView(topic, await getRecord(topic.name, id, signal)));
  const [partition, offset] = id.split(":");
  const mounted = (/** @type {HTMLElement} */ panel) => {
    // On a narrow screen the panel covers the list, so move the focus into the panel.
    if (getComputedStyle(panel).position === "fixed") panel.querySelector("button")?.focus();
  };
  return (/** @type {Child} */ above) =>
    h("aside.detail", { key: id, "aria-label": "Record", mounted },
      h("header", h("h2", `Offset ${offset}`, muted(` in partition ${partition}`)),
        button("Close", closeRecord, { icon: "close", kind: "quiet", iconOnly: true })),
      above,
      whenLoaded(content, (view) => view()));
}

function closeRecord() {
  /** @type {HTMLElement | null} */ (document.querySelector(".records [aria-current] button"))?.focus();
  setParams({ open: "" });
}

/**
 * Returns a function that renders the panel for the record named by the URL's parameter "open". The Escape key closes
 * the panel until the signal is aborted.
 * @param {AbortSignal} signal
 */
export function recordPanel(signal) {
  const details = singleValueCache(signal);
  addEventListener("keydown", (event) => event.key === "Escape" && param("open") && !document.querySelector("dialog") && closeRecord(),
    { signal });
  /**
   * @template {StoredRecord} T
   * @param {Topic} topic
   * @param {T[]} records the listed records
   * @param {(record: T) => Child} [more] renders more about the open record, while it is listed
   */
  return (topic, records, more) => {
    const openID = /^\d+:\d+$/.test(param("open")) ? param("open") : "";
    const listed = records.find((r) => r.id === openID);
    const view = details(openID, (lifetime) => openID && recordDetail(topic, openID, listed, lifetime));
    return { openID, detail: view && view(listed && more?.(listed)) };
  };
}
