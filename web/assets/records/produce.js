// This module is the dialog that produces one record. The request body is built by joining strings, so numbers and
// escapes in the user's JSON are sent exactly as typed.

import { request } from "../api/client.js";
import { curlCommand } from "../api/curl.js";
import { listTopics, recordsPath } from "../api/resources.js";
import { hasRight } from "../api/session.js";
import { h } from "../lib/dom.js";
import { compact } from "../lib/json.js";
import { parseDuration } from "../lib/units.js";
import { asError, loadOnce } from "../lib/watch.js";
import { bindField, field, partitionChoices, select, topicChoices } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { copy } from "../ui/export.js";

/** @typedef {import("../api/types.js").Topic} Topic */
/** @typedef {Record<"topic" | "partition" | "keyKind" | "key" | "valueKind" | "value" | "headers" | "delay", string>} Form */

/** @type {import("../ui/controls.js").Choices} */
export const KEY_KINDS = [["text", "Text"], ["base64", "Base64"], ["empty", "Empty text"]];

/** Emits a "record" event whenever this page has produced a record to the topic that it shows. */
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
 * Returns the field that offers the topics to which the token may write.
 * @param {Form} form
 * @param {Topic[]} topics
 * @param {Error | undefined} error why the topics could not be listed
 */
function topicField(form, topics, error) {
  const names = topics.map((t) => t.name).filter((name) => hasRight("write", name));
  const onchange = () => (form.partition = ""); // The new topic may lack the chosen partition.
  return field("Topic", select({ ...bindField(form, "topic"), required: true, onchange }, topicChoices(names)),
    error && `Could not list the other topics: ${error.message}`);
}

/**
 * @param {Form} form
 * @param {Topic} topic
 */
const recordFields = (form, topic) => [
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
];

/**
 * @param {Topic} topic
 * @param {import("../api/records.js").StoredRecord} [like] a record to copy into the form; the user may then choose
 *   another topic
 */
export function openProduceDialog(topic, like) {
  /** @type {Form} */
  const form = {
    topic: hasRight("write", topic.name) ? topic.name : "",
    partition: "",
    keyKind: like?.binaryKey ? "base64" : like?.key === "" ? "empty" : "text",
    key: like?.key ?? "",
    valueKind: like?.deleted ? "tombstone" : like?.binary ? "base64" : "json",
    value: like && !like.deleted ? like.value : "",
    headers: like?.headers ?? "",
    delay: "",
  };
  // The idempotency key is reused while the topic and the body are unchanged, so a retry after a failure cannot store
  // the record twice.
  let sent = { name: "", body: "", key: "" };

  function wanted() {
    if (!form.topic) throw new Error("choose a topic");
    return { name: form.topic, path: recordsPath(form.topic, null), body: produceRequestBody(form) };
  }

  function copyAsCurl() {
    const { path, body } = wanted();
    return copy(curlCommand(path, { body }), "the command");
  }

  async function submit() {
    const { name, path, body } = wanted();
    if (name !== sent.name || body !== sent.body) sent = { name, body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const [stored] = JSON.parse(await request("POST", path, { body, headers: { "Idempotency-Key": sent.key } })).partitions;
    if (name === topic.name) produced.dispatchEvent(new Event("record"));
    return `Stored at offset ${stored.first_offset} of partition ${stored.partition} in ${name}`;
  }

  openDialog((signal) => {
    const listed = like && loadOnce(() => listTopics(signal));
    return {
      title: like ? "Produce again" : `Produce to ${topic.name}`,
      confirm: "Produce",
      submit,
      aside: ["Copy as curl", copyAsCurl],
      body() {
        const topics = listed?.value ?? [topic];
        return [
          listed && topicField(form, topics, listed.error),
          recordFields(form, topics.find((t) => t.name === form.topic) ?? topic),
        ];
      },
    };
  });
}
