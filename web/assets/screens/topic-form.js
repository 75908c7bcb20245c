// This module has the dialogs that create, change and delete a topic.

import { sendJSON } from "../api/client.js";
import { curlCommand } from "../api/curl.js";
import { topicPath } from "../api/resources.js";
import { topicPatternsWithRight } from "../api/session.js";
import { h } from "../lib/dom.js";
import { link, navigate } from "../lib/route.js";
import { exactSize, parseDuration, parseSize, parseWholeNumber, retentionText } from "../lib/units.js";
import { bindField, button, field } from "../ui/controls.js";
import { confirmDeletion, openDialog } from "../ui/dialog.js";
import { copy } from "../ui/export.js";
import { parseChangedSettings, settingFields, settingsForm } from "../ui/settings.js";
import { notice } from "../ui/states.js";

/** @typedef {import("../api/types.js").Topic} Topic */

/** @type {import("../ui/settings.js").Setting<Topic>[]} */
const SETTINGS = [
  {
    name: "partitions",
    label: "Partitions",
    hint: "Logs that are written and read in parallel",
    parse: parseWholeNumber,
    text: (t) => String(t.partitions),
  },
  { name: "replicas", label: "Replicas", hint: "Copies of each partition", parse: parseWholeNumber, text: (t) => String(t.replicas) },
  {
    name: "retention",
    label: "Retention",
    hint: "How long records stay: 12h, 7d, forever",
    parse: parseDuration,
    text: (t) => retentionText(t.retention),
  },
  // The settings that depend on compaction come after it, so that choosing it does not move its own field.
  {
    name: "compact",
    label: "Compaction",
    hint: "Keeps only the latest record of each key; fixed at creation",
    parse: (text) => text === "on",
    text: (t) => (t.compact ? "on" : "off"),
    choices: [["off", "Off"], ["on", "On"]],
  },
  {
    name: "compact_within",
    label: "Compact within",
    hint: "How soon a replaced or deleted value leaves the disks",
    parse: parseDuration,
    text: (t) => retentionText(t.compact_within ?? ""),
  },
  {
    name: "tombstone_retention",
    label: "Tombstone retention",
    hint: "How long a deletion stays readable after it was compacted",
    parse: parseDuration,
    text: (t) => retentionText(t.tombstone_retention ?? ""),
  },
  {
    name: "retention_bytes",
    label: "Retention by size",
    hint: "Most bytes in a partition; 0 is no limit",
    parse: parseSize,
    text: (t) => (t.retention_bytes ? exactSize(t.retention_bytes) : "0"),
  },
  {
    name: "min_in_sync",
    label: "Minimum in sync",
    hint: "Fewest copies behind an acknowledgement",
    parse: parseWholeNumber,
    text: (t) => String(t.min_in_sync),
  },
  {
    name: "segment_bytes",
    label: "Segment size",
    hint: "Retention removes whole segments",
    parse: parseSize,
    text: (t) => exactSize(t.segment_bytes),
  },
  {
    name: "max_record_bytes",
    label: "Largest record",
    hint: "Key, value and headers together",
    parse: parseSize,
    text: (t) => exactSize(t.max_record_bytes),
  },
  {
    name: "idempotency_window",
    label: "Idempotency window",
    hint: "How long an Idempotency-Key is remembered; up to 7d",
    parse: parseDuration,
    text: (t) => retentionText(t.idempotency_window ?? ""),
  },
  {
    name: "compression",
    label: "Compression",
    hint: "Closed segments are compressed in the background",
    parse: String,
    text: (t) => t.compression ?? "none",
    choices: [["none", "None"], ["zstd", "zstd"]],
  },
  {
    name: "require",
    label: "Require",
    hint: "A CEL expression that every new record must satisfy, such as has(value.id)",
    parse: String,
    text: (t) => t.require ?? "",
    expression: true,
  },
];

/**
 * Returns the settings that a topic has, which depend on whether it is compacted.
 * @param {boolean | undefined} compact
 */
export function topicSettings(compact) {
  const lacking = compact ? ["retention_bytes"] : ["compact_within", "tombstone_retention"];
  return SETTINGS.filter(({ name }) => !lacking.includes(name));
}

export const createTopicButton = () =>
  button("Create topic", openCreateTopicDialog,
    { icon: "plus", kind: "primary", disabledReason: topicPatternsWithRight("admin").length > 0 ? "" : "Needs an admin grant" });

function openCreateTopicDialog() {
  /** @type {import("../ui/settings.js").Form} */
  const form = { name: "", ...settingsForm(SETTINGS) };
  const settings = () => topicSettings(form.compact === "on");
  const wanted = () => ({ name: form.name.trim(), ...parseChangedSettings(settings(), form) });
  const patterns = topicPatternsWithRight("admin");
  const hint = patterns.includes("*") ? "Letters, digits, dots, dashes and underscores" : `This token may create ${patterns.join(", ")}`;
  openDialog(() => ({
    title: "Create a topic",
    confirm: "Create",
    aside: ["Copy as curl", () => copy(curlCommand("v1/topics", { body: JSON.stringify(wanted()) }), "the command")],
    body: () => [field("Name", h("input", { ...bindField(form, "name"), required: true }), hint), settingFields(settings(), form, "default")],
    async submit() {
      const { name } = await sendJSON("POST", "v1/topics", wanted());
      navigate(link(["topics", name]));
      return `Created ${name}`;
    },
  }));
}

/** @param {Topic} topic */
export function openEditTopicDialog(topic) {
  const fixed = topic.compact ? ["compact", "partitions"] : ["compact"];
  const settings = topicSettings(topic.compact).filter(({ name }) => !fixed.includes(name));
  const [form, before] = [settingsForm(settings, topic), settingsForm(settings, topic)];
  const differs = (/** @type {string} */ name) => form[name]?.trim() !== before[name];
  openDialog(() => ({
    title: `Change ${topic.name}`,
    confirm: "Save",
    ready: () => settings.some(({ name }) => differs(name)),
    body: () => [
      settingFields(settings, form, "unchanged"),
      Number(form.partitions) > topic.partitions && notice("warn",
        "More partitions send keys to other partitions than before, so a key's new records may be read before its old ones. " +
        "If the topic has sources, stop their senders cleanly first, or their records can be stored twice or dropped."),
      differs("replicas") &&
        notice("info", "Copies are added or dropped in the background, as moves. The Brokers screen shows their progress."),
      (differs("retention") || differs("retention_bytes")) && notice("warn", "Records beyond the new retention are deleted permanently."),
    ],
    async submit() {
      await sendJSON("PATCH", topicPath(topic.name), { id: topic.id, ...parseChangedSettings(settings, form, before) });
      return `Changed ${topic.name}`;
    },
  }));
}

/** @param {Topic} topic */
export function openDeleteTopicDialog({ name }) {
  confirmDeletion("topic", name, "Its records, its queues and its groups' offsets are deleted permanently.", async () => {
    await sendJSON("DELETE", topicPath(name));
    navigate(link(["topics"]));
  });
}
