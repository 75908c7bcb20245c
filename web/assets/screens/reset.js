// This module is the dialog that resets the offsets of a group or a queue. The user can confirm only while the dialog
// shows a dry run of exactly the request that would be sent.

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

/**
 * @typedef {object} Consumer The group or queue to reset.
 * @property {"group" | "queue"} kind
 * @property {string} name
 * @property {string} path
 * @property {number} partitions
 * @property {{to: string, offset: string}} initial the form's first values; with an empty `to`, the user must choose
 * @property {import("../lib/dom.js").Child} remark what else the reset does
 */

const DEBOUNCE_MS = 250;

/** @param {OffsetChange} change */
const offsetDelta = ({ before, after }) => after - (before ?? after);

/**
 * @param {Consumer["kind"]} kind
 * @param {OffsetChange[]} changes
 */
function resetPreview(kind, changes) {
  const again = sum(changes, (c) => Math.max(0, -offsetDelta(c))) ?? 0;
  const skipped = sum(changes, (c) => Math.max(0, offsetDelta(c))) ?? 0;
  const effects = [again && `read ${plural(again, "record")} again`, skipped && `skip ${plural(skipped, "record")}`].filter(Boolean);
  const effect = (/** @type {number} */ by) => (by === 0 ? muted("stays") : by < 0 ? `replays ${count(-by)}` : `skips ${count(by)}`);
  return [
    table({
      name: "reset",
      rows: changes,
      key: (c) => c.partition,
      columns: [
        { title: "Partition", cell: (c) => c.partition },
        { title: "Before", class: "num", cell: (c) => c.before ?? UNKNOWN },
        { title: "After", class: "num", cell: (c) => h("strong", c.after) },
        { title: "Effect", class: "num", cell: (c) => effect(offsetDelta(c)) },
      ],
    }),
    notice(skipped > 0 ? "warn" : "info", `The ${kind} will ${effects.join(", and ") || "stay where it is"}.`),
  ];
}

/** @param {import("../api/types.js").Group} g */
export const openGroupReset = ({ topic, group, members, partitions }) =>
  openResetDialog({
    kind: "group",
    name: group,
    path: groupPath(topic, group),
    partitions: partitions.length,
    initial: { to: "earliest", offset: String(partitions[0].committed_offset) },
    remark: members.length > 0 &&
      h("p.muted", "Live members go on from the new offsets. What they have not yet acknowledged no longer counts."),
  });

/**
 * Opens the reset dialog for a queue. No target is preselected, because any reset makes the queue forget records.
 * @param {import("../api/types.js").Queue} q
 * @param {number} partitions
 */
export const openQueueReset = (q, partitions) =>
  openResetDialog({
    kind: "queue",
    name: q.queue,
    path: queuePath(q),
    partitions,
    initial: { to: "", offset: "" },
    remark: notice("warn", "In each partition that is reset, even if its offset stays, the queue forgets the records that it has read but ",
      `not finished, and their receipts become stale. It now has ${count(q.leased)} leased, ${count(q.waiting)} waiting and `,
      `${count(q.dead)} dead, and may have read some of its backlog.`),
  });

/** @param {Consumer} consumer */
function openResetDialog({ kind, name, path: consumerPath, partitions, initial, remark }) {
  const form = { ...initial, time: inputTime(Date.now() - 3_600_000), partition: "0" };
  const path = `${consumerPath}/offsets`;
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
      return error ? errorNotice(error) : value ? resetPreview(kind, value) : loading();
    }
    return {
      title: `Reset ${name}`,
      confirm: "Reset",
      danger: kind === "queue",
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
          // If no target is preselected, the preview takes the focus. A focus ring
          // would make the first button look selected.
          h("div.preview", { tabindex: -1, autofocus: initial.to === "" },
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
