// This module has the dialogs that create, change and delete a queue.

import { request, sendJSON } from "../api/client.js";
import { curlCommand } from "../api/curl.js";
import { listTopics, queuePath } from "../api/resources.js";
import { hasRight, missingGrant, topicPatternsWithRight } from "../api/session.js";
import { h } from "../lib/dom.js";
import { count, inputTime } from "../lib/format.js";
import { link, navigate } from "../lib/route.js";
import { parseDuration, parseTime, parseWholeNumber } from "../lib/units.js";
import { loadOnce } from "../lib/watch.js";
import { bindField, button, field, select, topicChoices } from "../ui/controls.js";
import { confirmDeletion, openDialog } from "../ui/dialog.js";
import { copy } from "../ui/export.js";
import { queueHref } from "../ui/parts.js";
import { changedSettings, parseChangedSettings, settingFields, settingsForm } from "../ui/settings.js";
import { notice, whenLoaded } from "../ui/states.js";
import { openSecretDialog } from "./endpoint.js";
import { pushEditor, REDACTED, withoutSecrets } from "./push-form.js";
import { isOffline } from "./state.js";

/** @typedef {import("../api/types.js").Queue} Queue */

/** @type {import("../ui/settings.js").Setting<Queue>[]} */
const SETTINGS = [
  { name: "lease", label: "Lease", hint: "How long a worker has for a record", parse: parseDuration, text: (q) => q.lease },
  {
    name: "max_attempts",
    label: "Most attempts",
    hint: "Failures before a record is dead; 0 is no limit",
    parse: parseWholeNumber,
    text: (q) => String(q.max_attempts),
  },
  { name: "backoff_min", label: "First backoff", hint: "The wait after the first failure", parse: parseDuration, text: (q) => q.backoff_min },
  { name: "backoff_max", label: "Longest backoff", hint: "The wait doubles up to this", parse: parseDuration, text: (q) => q.backoff_max },
  { name: "max_in_flight", label: "Most in flight", hint: "Records leased at once", parse: parseWholeNumber, text: (q) => String(q.max_in_flight) },
  {
    name: "filter",
    label: "Filter",
    hint: "A CEL expression; other records are passed over",
    parse: String,
    text: (q) => q.filter ?? "",
    expression: true,
  },
];

/**
 * Returns the settings that apply to a queue. In one that pushes, the timeout of a request takes the place of the lease.
 * @param {boolean} pushes
 */
export const queueSettings = (pushes) => SETTINGS.filter(({ name }) => !pushes || name !== "lease");

/** @type {import("../ui/controls.js").Choices} */
const ORDERINGS = [["key", "By key"], ["none", "None"]];
/** @type {import("../ui/controls.js").Choices} */
const STARTS = [["earliest", "The oldest record"], ["latest", "New records only"], ["time", "A time"]];

/** @param {string} [topic] without it, the user chooses a topic in the dialog */
export function createQueueButton(topic) {
  const disabledReason = topic ? missingGrant("admin", topic) : topicPatternsWithRight("admin").length > 0 ? "" : "Needs an admin grant";
  return button("Create queue", () => openCreateQueueDialog(topic), { icon: "plus", kind: topic ? undefined : "primary", disabledReason });
}

/** @param {string} [ofTopic] */
function openCreateQueueDialog(ofTopic) {
  /** @type {import("../ui/settings.js").Form} */
  const form = { topic: ofTopic ?? "", name: "", ordering: "key", start: "earliest", time: inputTime(Date.now()), ...settingsForm(SETTINGS) };
  const push = pushEditor();
  const query = { create_only: true };

  function wanted() {
    const queue = { topic: form.topic, queue: form.name.trim() };
    // A browser would resolve these names as part of the path, so the broker would never see them.
    if (!queue.topic || /^\.{0,2}$/.test(queue.queue)) throw new Error('give a topic, and a name other than "." and ".."');
    const start = form.start === "time" ? parseTime(form.time) : form.start;
    return { queue, settings: { ordering: form.ordering, start, ...parseChangedSettings(queueSettings(push.pushes()), form), push: push.value() } };
  }

  /** @param {string[]} names */
  const topicField = (names) =>
    names.length === 0
      ? notice("info", "A queue reads a topic, so ", h("a", { href: link(["topics"]) }, "create a topic"), " first.")
      : field("Topic", select({ ...bindField(form, "topic"), required: true }, topicChoices(names)));

  function copyAsCurl() {
    const { queue, settings } = wanted();
    const body = JSON.stringify({ ...settings, push: settings.push && withoutSecrets(settings.push) });
    return copy(curlCommand(queuePath(queue), { method: "PUT", query, body }),
      body.includes(REDACTED) ? `the command, with ${REDACTED} in place of each secret` : "the command");
  }

  openDialog((signal) => {
    const topics = !ofTopic && loadOnce(async () => (await listTopics(signal)).filter((t) => !t.compact && hasRight("admin", t.name)).map((t) => t.name));
    return {
      title: ofTopic ? `Create a queue on ${ofTopic}` : "Create a queue",
      confirm: "Create",
      aside: ["Copy as curl", copyAsCurl],
      body: () => [
        topics && h("div", whenLoaded(topics, topicField)),
        settingFields(queueSettings(push.pushes()), form, "default", [
          field("Name", h("input", { ...bindField(form, "name"), required: true }), "Letters, digits, dots, dashes and underscores"),
          field("Ordering", select(bindField(form, "ordering"), ORDERINGS), "A key's records go out in order; cannot be changed"),
          field("Start at", select(bindField(form, "start"), STARTS)),
          form.start === "time" &&
            field("First record at or after", h("input", { ...bindField(form, "time"), type: "datetime-local", step: 1 })),
        ]),
        push.view(),
      ],
      async submit() {
        const { queue, settings } = wanted();
        /** @type {Queue} */
        const created = JSON.parse(await request("PUT", queuePath(queue), { query, body: JSON.stringify(settings) }));
        const open = () => navigate(queueHref(queue));
        if (created.push?.secret) openSecretDialog(created.push.secret, open); // Leaving the screen first would close the dialog.
        else open();
        return `Created ${queue.queue}`;
      },
    };
  });
}

/** @param {Queue} queue */
export function openEditQueueDialog(queue) {
  const [form, before] = [settingsForm(SETTINGS, queue), settingsForm(SETTINGS, queue)];
  const push = pushEditor(queue.push);
  const settings = () => queueSettings(push.pushes());
  const changed = () => changedSettings(settings(), form, before).map((s) => s.name);
  openDialog(() => ({
    title: `Change ${queue.queue}`,
    confirm: "Save",
    ready: () => changed().length > 0 || push.changed(),
    body: () => [
      settingFields(settings(), form, "unchanged"),
      changed().includes("filter") && notice("info", "The change of filter applies only to records that the queue has not yet read."),
      push.view(),
    ],
    async submit() {
      /** @type {Queue} */
      const saved = await sendJSON("PATCH", queuePath(queue), { ...parseChangedSettings(settings(), form, before), push: push.value() });
      if (saved.push?.secret) openSecretDialog(saved.push.secret);
      return `Changed ${queue.queue}`;
    },
  }));
}

/** @param {Queue} q */
export function openDeleteQueueDialog(q) {
  const counts = isOffline(q)
    ? ""
    : ` (${count(q.backlog)} in the backlog, ${count(q.leased)} leased, ${count(q.waiting)} waiting and ${count(q.dead)} dead)`;
  confirmDeletion("queue", q.queue, `The queue forgets which records are done and which are not${counts}. The records stay in ${q.topic}.`,
    async () => {
      await sendJSON("DELETE", queuePath(q));
      navigate(link(["queues"]));
    });
}
