// This module renders a record's value. At first only the beginning of a long value is shown. The full value is shown
// as plain text, split into blocks that the browser lays out only when they scroll into view.

import { base64ToText, byteCount, hexDump } from "../lib/bytes.js";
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
 * Returns the formats in which the value can be shown, by their labels. The first format is the default.
 * @param {StoredRecord} record
 * @returns {Record<string, () => Iterable<Piece>>}
 */
function displayFormatsOf({ value, binary }) {
  if (binary) return { Hex: () => hexDump(value), Text: () => [base64ToText(value)], Base64: () => [value] };
  if (value.startsWith('"')) return { JSON: () => indented(value), Text: () => [JSON.parse(value)] };
  return { Formatted: () => indented(value), Raw: () => [value] };
}

/** @param {Piece} piece */
const textOf = (piece) => (typeof piece === "string" ? piece : piece.text);

/** @param {Iterable<Piece>} pieces */
function joinPieces(pieces) {
  let text = "";
  for (const piece of pieces) text += textOf(piece);
  return text;
}

/** @param {Iterable<Piece>} pieces */
function leadingPieces(pieces) {
  const nodes = [];
  let charsLeft = FIRST_CHARS;
  for (const piece of pieces) {
    const text = textOf(piece).slice(0, charsLeft);
    const plain = typeof piece === "string" || piece.kind === "space" || piece.kind === "mark";
    nodes.push(plain ? text : h("span", { class: `json-${piece.kind}` }, text));
    charsLeft -= textOf(piece).length;
    if (charsLeft < 0) break;
  }
  return { nodes, cut: charsLeft < 0 };
}

/**
 * Splits text into blocks of at most BLOCK_CHARS. A block ends after a newline if it contains one, and never inside a
 * surrogate pair.
 * @param {string} text
 */
function splitIntoBlocks(text) {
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
  const forms = displayFormatsOf(record);
  const names = Object.keys(forms);
  const size = record.binary ? byteCount(record.value) : new TextEncoder().encode(record.value).length;

  /**
   * @param {string} form
   * @param {boolean} whole
   */
  function render(form, whole) {
    const { nodes, cut } = whole ? splitIntoBlocks(joinPieces(forms[form]())) : leadingPieces(forms[form]());
    const text = h("pre.value", { class: form === "Hex" && "hex", tabindex: 0, role: "group", "aria-label": "Value" }, nodes);
    return { form, cut, text };
  }
  let shown = render(names[0], false);

  return () => [
    h("div.value-head",
      h("h3", "Value"), muted(bytes(size)),
      segmented("Show as", names.map((name) => [name, name]), shown.form, (form) => (shown = render(form, false))),
      button("Copy value", () => copy(joinPieces(forms[shown.form]()), "the value"), { icon: "copy", kind: "quiet", iconOnly: true })),
    shown.text,
    shown.cut && h("div.rest", muted("This is the value's beginning."), button("Show all", () => (shown = render(shown.form, true)))),
  ];
}
