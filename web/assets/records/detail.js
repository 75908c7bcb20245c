// This module is the panel beside the record list that shows the selected record in full.

import { curl } from "../api/curl.js";
import { getRecord } from "../api/records.js";
import { recordsPath } from "../api/resources.js";
import { missingGrant } from "../api/session.js";
import { h } from "../lib/dom.js";
import { dateTime, plural, shortened } from "../lib/format.js";
import { members } from "../lib/json.js";
import { once } from "../lib/watch.js";
import { button } from "../ui/controls.js";
import { copy } from "../ui/export.js";
import { facts, muted } from "../ui/parts.js";
import { whenLoaded } from "../ui/states.js";
import { keyPreview } from "./list.js";
import { openProduce } from "./produce.js";
import { valueView } from "./value.js";

/** @typedef {import("../api/records.js").StoredRecord} StoredRecord */
/** @typedef {import("../api/types.js").Topic} Topic */

const MAX_HEADERS = 100;
const MAX_FIELD_CHARS = 1000;

/** @param {string} text */
const headerText = (text) => h("span.mono", shortened(text, MAX_FIELD_CHARS));

/**
 * @param {Topic} topic
 * @param {StoredRecord} record
 */
function contentOf(topic, record) {
  const headers = members(record.headers || "{}");
  const value = valueView(record);
  const fields = [
    facts([
      ["Time", [dateTime(record.timestamp), " ", muted(record.timestamp)]],
      ["Key", h("span.mono", keyPreview(record, MAX_FIELD_CHARS))],
    ]),
    headers.length > 0 && h("div",
      h("h3", "Headers"),
      facts(headers.slice(0, MAX_HEADERS).map(([name, text]) => [headerText(name), headerText(JSON.parse(text))])),
      headers.length > MAX_HEADERS && muted(`Copy the record to get its other ${plural(headers.length - MAX_HEADERS, "header")}.`)),
  ];
  const actions = h("div.actions",
    button("Copy record", () => copy(record.text, "the record"), { icon: "copy" }),
    button("Copy as curl", () => copy(curl(`${recordsPath(topic.name, record.partition)}/${record.offset}`), "the command"),
      { icon: "terminal" }),
    button("Produce again", () => openProduce(topic, record), { icon: "send", disabledReason: missingGrant("write", topic.name) }));
  return () => h("div.detail-body", fields, value(), actions);
}

/**
 * @param {Topic} topic
 * @param {string} id
 * @param {StoredRecord | undefined} listed the record, if the list already has it; otherwise it is fetched
 * @param {() => void} close
 * @param {AbortSignal} signal
 */
export function recordDetail(topic, id, listed, close, signal) {
  const content = listed
    ? { value: contentOf(topic, listed) }
    : once(async () => contentOf(topic, await getRecord(topic.name, id, signal)));
  const [partition, offset] = id.split(":");
  const mounted = (/** @type {HTMLElement} */ panel) => {
    // On a narrow screen the panel covers the list, so move the focus into the panel.
    if (getComputedStyle(panel).position === "fixed") panel.querySelector("button")?.focus();
  };
  return () =>
    h("aside.detail", { key: id, "aria-label": "Record", mounted },
      h("header", h("h2", `Offset ${offset}`, muted(` in partition ${partition}`)),
        button("Close", close, { icon: "close", kind: "quiet", iconOnly: true })),
      whenLoaded(content, (view) => view()));
}
