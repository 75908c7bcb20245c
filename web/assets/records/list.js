// This module renders the table of records, with one row per record.

import { byteCount, hexPrefix } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { bytes, dateTime, shortened } from "../lib/format.js";
import { muted } from "../ui/parts.js";

/** @typedef {import("../api/records.js").StoredRecord} StoredRecord */
/** @typedef {import("../lib/dom.js").Child} Child */

/**
 * @template T
 * @typedef {{title: Child, class: string, cell: (record: T) => Child}} RecordColumn
 */

const PREVIEW_CHARS = 200;

export const TOMBSTONE_TAG = h("span.tag.tombstone", { title: "This record deletes its key" }, "tombstone");

/** @param {string} base64 */
const bytesPreview = (base64) => [h("span.tag", bytes(byteCount(base64))), hexPrefix(base64, PREVIEW_CHARS / 3)];

/** @param {StoredRecord} record */
export function keyPreview({ key, binaryKey }, most = PREVIEW_CHARS) {
  if (!key) return muted(key === null ? "none" : "empty");
  return binaryKey ? bytesPreview(key) : shortened(key, most);
}

/**
 * Renders a time whose date is hidden when the list is narrow.
 * @param {number} ms
 */
export function timeText(ms) {
  const [day, time] = dateTime(ms).split(" ");
  return time ? [h("span.day", `${day} `), time] : day;
}

/** @param {StoredRecord} r */
const valuePreview = (r) => [
  r.deliverAt && h("span.tag", { title: `Queues deliver it at ${dateTime(Number(r.deliverAt))}` }, "delayed"),
  r.deleted ? TOMBSTONE_TAG : r.binary ? bytesPreview(r.value) : r.value.slice(0, PREVIEW_CHARS),
];

/**
 * Returns a column that renders each record's cell only once, because a stored record never changes.
 * @param {string} title
 * @param {string} classes
 * @param {(record: StoredRecord) => Child} render
 * @returns {RecordColumn<StoredRecord>}
 */
function cachedColumn(title, classes, render) {
  /** @type {WeakMap<StoredRecord, Child>} */
  const cells = new WeakMap();
  return { title, class: classes, cell: (r) => cells.get(r) ?? cells.set(r, render(r)).get(r) };
}

const TIME_COLUMN = cachedColumn("Time", "time wide", (r) => timeText(r.timestamp));
export const KEY_COLUMN = cachedColumn("Key", "key mono", keyPreview);
export const VALUE_COLUMN = cachedColumn("Value", "value mono", valuePreview);

/**
 * Moves the focus between rows with the up and down arrow keys. If the focused record is open, the next record is
 * opened too.
 * @param {KeyboardEvent} event
 */
function moveFocusOnArrowKey(event) {
  const row = /** @type {Element} */ (event.target).closest("tr");
  const other = event.key === "ArrowDown" ? row?.nextElementSibling : event.key === "ArrowUp" ? row?.previousElementSibling : null;
  if (!other) return;
  event.preventDefault();
  other.querySelector("button")?.focus();
  if (row?.ariaCurrent) other.querySelector("button")?.click();
}

/**
 * @template {StoredRecord} T
 * @param {T[]} records
 * @param {string} openID
 * @param {(record: T) => void} open
 * @param {RecordColumn<T>[]} columns the columns after the partition and the offset
 * @param {RecordColumn<T>[]} leading the columns before them
 */
export function recordList(records, openID, open, columns = [TIME_COLUMN, KEY_COLUMN, VALUE_COLUMN], leading = []) {
  // Only one row is reachable with the Tab key. The arrow keys reach the others.
  const tabStop = records.find((r) => r.id === openID) ?? records[0];
  const digits = String(Math.max(...records.map((r) => r.offset))).length;
  const offsetButton = (/** @type {T} */ r) =>
    h("button", { type: "button", tabindex: r === tabStop ? 0 : -1, "aria-label": `Open record ${r.offset} of partition ${r.partition}` },
      r.offset);
  /** @type {RecordColumn<T>[]} */
  const all = [
    ...leading,
    { title: h("abbr", { title: "Partition" }, "Part."), class: "num partition", cell: (r) => r.partition },
    { title: "Offset", class: "num offset", cell: offsetButton },
    ...columns,
  ];
  const row = (/** @type {T} */ r) => {
    const onclick = (/** @type {Event} */ event) => /** @type {Element} */ (event.target).closest(".pick, .tools") || open(r);
    return h("tr", { key: r.id, "aria-current": r.id === openID || null, onclick },
      all.map((column) => h("td", { class: column.class }, column.cell(r))));
  };
  return h("table.records", { style: { "--digits": String(digits) } },
    h("thead", h("tr", all.map((column) => h("th", { class: column.class }, column.title)))),
    h("tbody", { onkeydown: moveFocusOnArrowKey }, records.map(row)));
}
