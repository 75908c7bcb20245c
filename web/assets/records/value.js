// Shows a record's value. A long one starts as its beginning; in full it is plain text, in blocks that the
// browser lays out only as they scroll into view.

import { byteCount, hexDump, utf8 } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { indented } from "../lib/json.js";
import { button, segmented } from "../ui/controls.js";
import { copy } from "../ui/export.js";
import { muted } from "../ui/parts.js";

/** @typedef {import("../api/records.js").StoredRecord} StoredRecord */
/** @typedef {import("../lib/json.js").Piece | string} Piece */

const FIRST_CHARS = 10_000;
const BLOCK_CHARS = 8_000;

/**
 * The ways to show the value, of which the first is the default.
 * @param {StoredRecord} record
 * @returns {Record<string, () => Iterable<Piece>>}
 */
function formsOf({ value, binary }) {
  if (binary) return { Hex: () => hexDump(value), Text: () => [utf8(value)], Base64: () => [value] };
  if (value.startsWith('"')) return { JSON: () => indented(value), Text: () => [JSON.parse(value)] };
  return { Formatted: () => indented(value), Raw: () => [value] };
}

/** @param {Piece} piece */
const textOf = (piece) => (typeof piece === "string" ? piece : piece.text);

/** @param {Iterable<Piece>} pieces */
function joined(pieces) {
  let text = "";
  for (const piece of pieces) text += textOf(piece);
  return text;
}

/** @param {Iterable<Piece>} pieces */
function beginning(pieces) {
  const nodes = [];
  let room = FIRST_CHARS;
  for (const piece of pieces) {
    const text = textOf(piece).slice(0, room);
    const plain = typeof piece === "string" || piece.kind === "space" || piece.kind === "mark";
    nodes.push(plain ? text : h("span", { class: `json-${piece.kind}` }, text));
    room -= textOf(piece).length;
    if (room < 0) break;
  }
  return { nodes, cut: room < 0 };
}

/**
 * Cuts after a line, or else between characters.
 * @param {string} text
 */
function blocks(text) {
  const nodes = [];
  for (let at = 0; at < text.length; ) {
    let block = text.slice(at, at + BLOCK_CHARS);
    if (at + BLOCK_CHARS < text.length) block = block.slice(0, block.lastIndexOf("\n") + 1) || block.replace(/[\ud800-\udbff]$/, "");
    nodes.push(h("span.block", block));
    at += block.length;
  }
  return { nodes, cut: false };
}

/** @param {StoredRecord} record */
export function valueView(record) {
  const forms = formsOf(record);
  const names = Object.keys(forms);
  const size = record.binary ? byteCount(record.value) : new TextEncoder().encode(record.value).length;

  /**
   * @param {string} form
   * @param {boolean} whole
   */
  function lay(form, whole) {
    const { nodes, cut } = whole ? blocks(joined(forms[form]())) : beginning(forms[form]());
    const text = h("pre.value", { class: form === "Hex" && "hex", tabindex: 0, role: "group", "aria-label": "Value" }, nodes);
    return { form, cut, text };
  }
  let shown = lay(names[0], false);

  return () => [
    h("div.value-head",
      h("h3", "Value"), muted(bytes(size)),
      segmented("Show as", names.map((name) => [name, name]), shown.form, (form) => (shown = lay(form, false))),
      button("Copy value", () => copy(joined(forms[shown.form]()), "the value"), { icon: "copy", kind: "quiet", iconOnly: true })),
    shown.text,
    shown.cut && h("div.rest", muted("This is the value's beginning."), button("Show all", () => (shown = lay(shown.form, true)))),
  ];
}
