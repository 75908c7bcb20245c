// This module is the dialog that produces one record. The request body is built by joining strings, so numbers and
// escapes in the user's JSON are sent exactly as typed.

import { request } from "../api/client.js";
import { curlCommand } from "../api/curl.js";
import { recordsPath } from "../api/resources.js";
import { h } from "../lib/dom.js";
import { compact } from "../lib/json.js";
import { parseDuration } from "../lib/units.js";
import { asError } from "../lib/watch.js";
import { bindField, field, partitionChoices, select } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { copy } from "../ui/export.js";

/** @typedef {Record<"partition" | "keyKind" | "key" | "valueKind" | "value" | "headers" | "delay", string>} Form */

/** @type {import("../ui/controls.js").Choices} */
export const KEY_KINDS = [["text", "Text"], ["base64", "Base64"], ["empty", "Empty text"]];

/** Emits a "record" event whenever this page has produced a record. */
export const produced = new EventTarget();

/**
 * @param {string} text
 * @param {string} what
 */
function checkedJSON(text, what) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`the ${what} must be JSON: ${asError(error).message}`);
  }
  return compact(text);
}

/**
 * Returns base64 text as a JSON string. Whitespace is removed, because many tools wrap base64 in lines.
 * @param {string} text
 */
const base64AsJSON = (text) => JSON.stringify(text.replace(/\s/g, ""));

/**
 * @param {string} kind
 * @param {string} value
 */
function valueField(kind, value) {
  if (kind === "tombstone") return '"deleted":true';
  if (kind === "base64") return `"value_base64":${base64AsJSON(value)}`;
  return `"value":${kind === "json" ? checkedJSON(value, "value") : JSON.stringify(value)}`;
}

/** @param {Form} form */
function produceRequestBody({ partition, keyKind, key, valueKind, value, headers, delay }) {
  const fields = [
    partition && `"partition":${partition}`,
    keyKind === "base64"
      ? `"key_base64":${base64AsJSON(key)}`
      : (key || keyKind === "empty") && `"key":${JSON.stringify(keyKind === "empty" ? "" : key)}`,
    valueField(valueKind, value),
    headers.trim() && `"headers":${checkedJSON(headers, "headers")}`,
    delay.trim() && `"delay":${JSON.stringify(parseDuration(delay.trim()))}`,
  ];
  return `{"records":[{${fields.filter(Boolean).join(",")}}]}`;
}

/**
 * @param {import("../api/types.js").Topic} topic
 * @param {import("../api/records.js").StoredRecord} [like] a record to copy into the form
 */
export function openProduceDialog(topic, like) {
  /** @type {Form} */
  const form = {
    partition: "",
    keyKind: like?.binaryKey ? "base64" : like?.key === "" ? "empty" : "text",
    key: like?.key ?? "",
    valueKind: like?.deleted ? "tombstone" : like?.binary ? "base64" : "json",
    value: like && !like.deleted ? like.value : "",
    headers: like?.headers ?? "",
    delay: "",
  };
  const path = recordsPath(topic.name, null);
  // The idempotency key is reused while the body is unchanged, so a retry after a failure cannot store the record
  // twice.
  let sent = { body: "", key: "" };

  async function submit() {
    const body = produceRequestBody(form);
    if (body !== sent.body) sent = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const [stored] = JSON.parse(await request("POST", path, { body, headers: { "Idempotency-Key": sent.key } })).partitions;
    produced.dispatchEvent(new Event("record"));
    return `Stored at offset ${stored.first_offset} of partition ${stored.partition}`;
  }

  openDialog(() => ({
    title: `Produce to ${topic.name}`,
    confirm: "Produce",
    submit,
    aside: ["Copy as curl", () => copy(curlCommand(path, { body: produceRequestBody(form) }), "the command")],
    body: () => [
      h("div.fields.with-kind",
        field("Key",
          h("input.mono", { ...bindField(form, "key"), placeholder: form.keyKind === "text" && !topic.compact && "none",
            disabled: form.keyKind === "empty" })),
        field("Key as", select(bindField(form, "keyKind"), KEY_KINDS))),
      field("Value", h("textarea.mono", { ...bindField(form, "value"), rows: 8, disabled: form.valueKind === "tombstone",
        placeholder: form.valueKind === "json" && '{"amount": 120}' })),
      h("div.fields",
        field("Value as", select(bindField(form, "valueKind"),
          [["json", "JSON"], ["text", "Text, stored as a JSON string"], ["base64", "Bytes, in base64"], ["tombstone", "None: a tombstone"]])),
        field("Partition", select(bindField(form, "partition"), [["", "By key"], ...partitionChoices(topic.partitions)]))),
      h("div.fields",
        field("Headers", h("input.mono", { ...bindField(form, "headers"), placeholder: '{"trace": "ab12"}' }),
          "A JSON object of strings; optional"),
        field("Delay", h("input", { ...bindField(form, "delay"), placeholder: "none" }), "How long queues hold it: 30s, 5m, 2h")),
    ],
  }));
}
