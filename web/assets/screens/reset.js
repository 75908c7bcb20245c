// This module is the dialog that resets the offsets of a group or a queue. It opens with no target chosen, and the
// user can confirm only while it shows a dry run of exactly the request that would be sent.

import { sendJSON } from "../api/client.js";
import { groupPath, queuePath } from "../api/resources.js";
import { h } from "../lib/dom.js";
import { count, inputTime, plural, sum, UNKNOWN } from "../lib/format.js";
import { singleValueCache, sleep } from "../lib/lifetime.js";
import { parseTime, parseWholeNumber } from "../lib/units.js";
import { loadOnce } from "../lib/watch.js";
import { bindField, field, partitionChoices, segmented, select } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { muted } from "../ui/parts.js";
import { errorNotice, loading, notice } from "../ui/states.js";
import { table } from "../ui/table.js";

/** @typedef {import("../api/types.js").OffsetChange} OffsetChange */
/** @typedef {import("../api/types.js").Topic} Topic */

/**
 * @typedef {object} Consumer The group or queue to reset.
 * @property {"group" | "queue"} kind
 * @property {string} name
 * @property {string} path
 * @property {number} partitions
 * @property {boolean} upperBound whether compaction or a filter may leave fewer records than the dry run counts
 * @property {import("../lib/dom.js").Child} remark what else the reset does
 */

const DEBOUNCE_MS = 250;

/** @param {OffsetChange} change */
const effectText = ({ replayed, skipped }) =>
  [replayed && `replays ${count(replayed)}`, skipped && `skips ${count(skipped)}`].filter(Boolean).join(", ") || muted("none");

/**
 * @param {Consumer} consumer
 * @param {OffsetChange[]} changes
 */
function resetPreview({ kind, upperBound }, changes) {
  const replayed = sum(changes, (c) => c.replayed);
  const skipped = sum(changes, (c) => c.skipped);
  const records = (/** @type {number} */ n) => h("strong", upperBound && "up to ", plural(n, "record"));
  return [
    notice(skipped ? "warn" : "info", `The ${kind} will `,
      replayed ? ["replay ", records(replayed)] : "replay nothing", " and ", skipped ? ["skip ", records(skipped)] : "skip nothing", "."),
    table({
      name: "reset",
      rows: changes,
      key: (c) => c.partition,
      columns: [
        { title: "Partition", cell: (c) => c.partition },
        { title: "Before", class: "num", cell: (c) => c.before ?? UNKNOWN },
        { title: "After", class: "num", cell: (c) => h("strong", c.after) },
        { title: "Effect", class: "num", cell: effectText },
      ],
    }),
  ];
}

/**
 * @param {import("../api/types.js").Group} g
 * @param {Topic} topic
 */
export const openGroupReset = ({ group, members }, topic) =>
  openResetDialog({
    kind: "group",
    name: group,
    path: groupPath(topic.name, group),
    partitions: topic.partitions,
    upperBound: Boolean(topic.compact),
    remark: members.length > 0 &&
      h("p.muted", "Live members go on from the new offsets. What they have not yet acknowledged no longer counts."),
  });

/**
 * @param {import("../api/types.js").Queue} q
 * @param {Topic} topic
 */
export const openQueueReset = (q, topic) =>
  openResetDialog({
    kind: "queue",
    name: q.queue,
    path: queuePath(q),
    partitions: topic.partitions,
    upperBound: Boolean(q.filter),
    remark: h("p.muted", `The queue has ${count(q.leased)} leased, ${count(q.waiting)} waiting and ${count(q.dead)} dead. `,
      "In each partition that is reset, such records are skipped if they are before the new offset, and otherwise start again ",
      "with no attempts used. Their receipts become stale."),
  });

/** @param {Consumer} consumer */
function openResetDialog(consumer) {
  const { kind, name, partitions, remark } = consumer;
  const form = { to: "", offset: "", time: inputTime(Date.now() - 3_600_000), partition: "0" };
  const path = `${consumer.path}/offsets`;
  const chosen = () => form.to !== "" && (form.to !== "offset" || form.offset.trim() !== "");

  function wanted() {
    if (form.to === "offset") return { offsets: { [form.partition]: parseWholeNumber(form.offset.trim()) } };
    return { to: form.to === "time" ? parseTime(form.time) : form.to };
  }

  openDialog((signal) => {
    const previews = singleValueCache(signal);
    const preview = () => previews(JSON.stringify(form), (lifetime) => loadOnce(async () => {
      await sleep(DEBOUNCE_MS, lifetime);
      return /** @type {OffsetChange[]} */ ((await sendJSON("PUT", path, { ...wanted(), dry_run: true }, lifetime)).partitions);
    }));
    function previewView() {
      const { value, error } = preview();
      return error ? errorNotice(error) : value ? resetPreview(consumer, value) : loading();
    }
    return {
      title: `Reset ${name}`,
      confirm: "Reset",
      danger: true,
      ready: () => chosen() && preview().value !== undefined,
      body() {
        return [
          segmented("Move to", [["earliest", "Oldest"], ["latest", "End"], ["time", "Time"], ["offset", "Offset"]], form.to,
            (to) => (form.to = to)),
          form.to === "time" &&
            field("First record at or after", h("input", { ...bindField(form, "time"), type: "datetime-local", step: 1 })),
          form.to === "offset" && h("div.fields",
            field("Partition", select(bindField(form, "partition"), partitionChoices(partitions))),
            field("Next offset to read", h("input", { ...bindField(form, "offset"), inputmode: "numeric" }))),
          // The preview takes the focus, because a focus ring would make the first button look selected.
          h("div.preview", { tabindex: -1, autofocus: true },
            chosen() ? previewView() : muted(`Choose where the ${kind} goes on, to see what would change.`)),
          remark,
        ];
      },
      async submit() {
        await sendJSON("PUT", path, wanted());
        return `Reset ${name}`;
      },
    };
  });
}
