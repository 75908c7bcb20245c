// The form that produces one record. Its body is put together as text, so that JSON goes out as it was typed.

import { request } from "../api/client.js";
import { curl } from "../api/curl.js";
import { recordsPath } from "../api/resources.js";
import { h } from "../lib/dom.js";
import { compact } from "../lib/json.js";
import { asError } from "../lib/watch.js";
import { bound, field, partitionChoices, select } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { copy } from "../ui/export.js";

/** @typedef {Record<"partition" | "keyKind" | "key" | "valueKind" | "value" | "headers", string>} Form */

/** Tells who listens that a record has been produced from this page. */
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
 * Tools wrap base64 in lines.
 * @param {string} text
 */
const base64 = (text) => JSON.stringify(text.replace(/\s/g, ""));

/** @param {Form} form */
function bodyOf({ partition, keyKind, key, valueKind, value, headers }) {
  const fields = [
    partition && `"partition":${partition}`,
    keyKind === "base64"
      ? `"key_base64":${base64(key)}`
      : (key || keyKind === "empty") && `"key":${JSON.stringify(keyKind === "empty" ? "" : key)}`,
    valueKind === "base64"
      ? `"value_base64":${base64(value)}`
      : `"value":${valueKind === "json" ? checkedJSON(value, "value") : JSON.stringify(value)}`,
    headers.trim() && `"headers":${checkedJSON(headers, "headers")}`,
  ];
  return `{"records":[{${fields.filter(Boolean).join(",")}}]}`;
}

/**
 * @param {import("../api/types.js").Topic} topic
 * @param {import("../api/records.js").StoredRecord} [like] fills the form in
 */
export function openProduce(topic, like) {
  /** @type {Form} */
  const form = {
    partition: "",
    keyKind: like?.binaryKey ? "base64" : like?.key === "" ? "empty" : "text",
    key: like?.key ?? "",
    valueKind: like?.binary ? "base64" : "json",
    value: like?.value ?? "",
    headers: like?.headers ?? "",
  };
  const path = recordsPath(topic.name, null);
  // Sending the same record again after a failure must not store it twice.
  let sent = { body: "", key: "" };

  async function submit() {
    const body = bodyOf(form);
    if (body !== sent.body) sent = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const [share] = JSON.parse(await request("POST", path, { body, headers: { "Idempotency-Key": sent.key } })).partitions;
    produced.dispatchEvent(new Event("record"));
    return `Stored at offset ${share.first_offset} of partition ${share.partition}`;
  }

  openDialog(() => ({
    title: `Produce to ${topic.name}`,
    confirm: "Produce",
    submit,
    aside: ["Copy as curl", () => copy(curl(path, { body: bodyOf(form) }), "the command")],
    body: () => [
      h("div.fields.with-kind",
        field("Key",
          h("input.mono", { ...bound(form, "key"), placeholder: form.keyKind === "text" && "none", disabled: form.keyKind === "empty" })),
        field("Key as", select(bound(form, "keyKind"), [["text", "Text"], ["base64", "Base64"], ["empty", "Empty text"]]))),
      field("Value", h("textarea.mono", { ...bound(form, "value"), rows: 8, placeholder: form.valueKind === "json" && '{"amount": 120}' })),
      h("div.fields",
        field("Value as", select(bound(form, "valueKind"),
          [["json", "JSON"], ["text", "Text, stored as a JSON string"], ["base64", "Bytes, in base64"]])),
        field("Partition", select(bound(form, "partition"), [["", "By key"], ...partitionChoices(topic.partitions)]))),
      field("Headers", h("input.mono", { ...bound(form, "headers"), placeholder: '{"trace": "ab12"}' }),
        "A JSON object of strings; optional"),
    ],
  }));
}
