// This module is the dialog that resets a group's offsets. The user can confirm only while the dialog shows a dry run
// of exactly the request that would be sent.

import { send } from "../api/client.js";
import { groupPath } from "../api/resources.js";
import { h } from "../lib/dom.js";
import { count, inputTime, plural, sum, UNKNOWN } from "../lib/format.js";
import { sleep, slot } from "../lib/lifetime.js";
import { parseWhole } from "../lib/units.js";
import { once } from "../lib/watch.js";
import { bindField, field, partitionChoices, segmented, select } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { muted } from "../ui/parts.js";
import { failure, loading, notice } from "../ui/states.js";
import { table } from "../ui/table.js";

/** @typedef {import("../api/types.js").OffsetChange} OffsetChange */

const DEBOUNCE_MS = 250;

/** @param {OffsetChange} change */
const distance = ({ before, after }) => after - (before ?? after);

/** @param {OffsetChange[]} changes */
function comparison(changes) {
  const again = sum(changes, (c) => Math.max(0, -distance(c))) ?? 0;
  const skipped = sum(changes, (c) => Math.max(0, distance(c))) ?? 0;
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
        { title: "Effect", class: "num", cell: (c) => effect(distance(c)) },
      ],
    }),
    notice(skipped > 0 ? "warn" : "info", `The group will ${effects.join(", and ") || "stay where it is"}.`),
  ];
}

/** @param {import("../api/types.js").Group} group */
export function openReset({ topic, group, members, partitions }) {
  const form = { to: "earliest", time: inputTime(Date.now() - 3_600_000), partition: "0", offset: String(partitions[0].committed_offset) };
  const path = `${groupPath(topic, group)}/offsets`;

  function wanted() {
    if (form.to === "offset") return { offsets: { [form.partition]: parseWhole(form.offset.trim()) } };
    if (form.to === "time" && !form.time) throw new Error("give a date and a time");
    return { to: form.to === "time" ? new Date(form.time).toISOString() : form.to };
  }

  openDialog((signal) => {
    const previews = slot(signal);
    const preview = () => previews(JSON.stringify(form), (lifetime) => once(async () => {
      await sleep(DEBOUNCE_MS, lifetime);
      return /** @type {OffsetChange[]} */ ((await send("PUT", path, { ...wanted(), dry_run: true }, lifetime)).partitions);
    }));
    return {
      title: `Reset ${group}`,
      confirm: "Reset",
      ready: () => preview().value !== undefined,
      body() {
        const { value, error } = preview();
        return [
          segmented("Move to", [["earliest", "Oldest"], ["latest", "End"], ["time", "Time"], ["offset", "Offset"]], form.to,
            (to) => (form.to = to)),
          form.to === "time" &&
            field("First record at or after", h("input", { ...bindField(form, "time"), type: "datetime-local", step: 1 })),
          form.to === "offset" && h("div.fields",
            field("Partition", select(bindField(form, "partition"), partitionChoices(partitions.length))),
            field("Next offset to read", h("input", { ...bindField(form, "offset"), inputmode: "numeric" }))),
          h("div.preview", error ? failure(error) : value ? comparison(value) : loading()),
          members.length > 0 &&
            h("p.muted", "Live members go on from the new offsets. What they have not yet acknowledged no longer counts."),
        ];
      },
      async submit() {
        await send("PUT", path, wanted());
        return `Reset ${group}`;
      },
    };
  });
}
