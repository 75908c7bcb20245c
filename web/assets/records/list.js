// This module renders the table of records, with one row per record.

import { byteCount, hex } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { bytes, dateTime, shortened } from "../lib/format.js";
import { muted } from "../ui/parts.js";

/** @typedef {import("../api/records.js").StoredRecord} StoredRecord */

const PREVIEW_CHARS = 200;

/**
 * Caches each record's table cells. The cells never change, so a redraw can skip them.
 * @type {WeakMap<StoredRecord, import("../lib/dom.js").Child>}
 */
const cells = new WeakMap();

/** @param {string} base64 */
const bytesPreview = (base64) => [h("span.tag", bytes(byteCount(base64))), hex(base64, PREVIEW_CHARS / 3)];

/** @param {StoredRecord} record */
export function keyPreview({ key, binaryKey }, most = PREVIEW_CHARS) {
  if (!key) return muted(key === null ? "none" : "empty");
  return binaryKey ? bytesPreview(key) : shortened(key, most);
}

/** @param {StoredRecord} r */
function cellsOf(r) {
  if (!cells.has(r)) {
    const [day, time] = dateTime(r.timestamp).split(" ");
    cells.set(r, [
      h("td.time.wide", time ? [h("span.day", `${day} `), time] : day),
      h("td.key.mono", keyPreview(r)),
      h("td.value.mono", r.binary ? bytesPreview(r.value) : r.value.slice(0, PREVIEW_CHARS)),
    ]);
  }
  return cells.get(r);
}

/**
 * Moves the focus between rows with the up and down arrow keys. If the focused record is open, the next record is
 * opened too.
 * @param {KeyboardEvent} event
 */
function onkeydown(event) {
  const row = /** @type {Element} */ (event.target).closest("tr");
  const other = event.key === "ArrowDown" ? row?.nextElementSibling : event.key === "ArrowUp" ? row?.previousElementSibling : null;
  if (!other) return;
  event.preventDefault();
  other.querySelector("button")?.focus();
  if (row?.ariaCurrent) other.querySelector("button")?.click();
}

/**
 * @param {StoredRecord[]} records
 * @param {string} openID
 * @param {(record: StoredRecord) => void} open
 */
export function recordList(records, openID, open) {
  // Only one row is reachable with the Tab key. The arrow keys reach the others.
  const tabStop = records.find((r) => r.id === openID) ?? records[0];
  const digits = String(Math.max(...records.map((r) => r.offset))).length;
  const row = (/** @type {StoredRecord} */ r) =>
    h("tr", { key: r.id, "aria-current": r.id === openID || null, onclick: () => open(r) },
      h("td.num.partition", r.partition),
      h("td.num.offset",
        h("button", { type: "button", tabindex: r === tabStop ? 0 : -1,
          "aria-label": `Open record ${r.offset} of partition ${r.partition}` }, r.offset)),
      cellsOf(r));
  return h("table.records", { style: { "--digits": String(digits) } },
    h("thead", h("tr",
      h("th.num.partition", h("abbr", { title: "Partition" }, "Part.")),
      h("th.num.offset", "Offset"),
      h("th.time.wide", "Time"),
      h("th.key", "Key"),
      h("th.value", "Value"))),
    h("tbody", { onkeydown }, records.map(row)));
}
