// This module redrives and discards a queue's dead records.

import { sendJSON } from "../api/client.js";
import { queuePath } from "../api/resources.js";
import { missingGrant } from "../api/session.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { param, setParams } from "../lib/route.js";
import { button } from "../ui/controls.js";
import { openDialog, runWithToast } from "../ui/dialog.js";

/** @typedef {import("../api/types.js").Queue} Queue */
/** @typedef {import("../api/records.js").StoredRecord[] | "all"} Selection */

/**
 * Sends a redrive or a discard, and returns how many records it changed, as in "3 records".
 * @param {Queue} q
 * @param {"redrive" | "discard"} action
 * @param {Selection} selection
 */
async function changeDeadRecords(q, action, selection) {
  const body = selection === "all" ? { all: true } : { records: selection.map(({ partition, offset }) => ({ partition, offset })) };
  const { count } = await sendJSON("POST", `${queuePath(q)}/${action}`, body);
  if (selection === "all" || selection.some((r) => r.id === param("open"))) setParams({ open: "" });
  return plural(count, "record");
}

const INCLUDES_NEW = "Records that have died since this count was taken are included.";

/**
 * Redrives the selected dead records. It asks for confirmation only for "all", which may include unseen records.
 * @param {Queue} q
 * @param {Selection} selection
 */
function redrive(q, selection) {
  const submit = async () => `Redrove ${await changeDeadRecords(q, "redrive", selection)}`;
  if (selection !== "all") return runWithToast("Redrive", submit);
  return openDialog(() => ({
    title: `Redrive ${plural(q.dead ?? 0, "dead record")}?`,
    confirm: "Redrive",
    body: () => h("p", `Redriven records are ready again with no attempts used, in this queue only. ${INCLUDES_NEW}`),
    submit,
  }));
}

/**
 * @param {Queue} q
 * @param {Selection} selection
 */
function discard(q, selection) {
  openDialog(() => ({
    title: `Discard ${plural(selection === "all" ? q.dead ?? 0 : selection.length, "dead record")}?`,
    confirm: "Discard",
    danger: true,
    body: () => h("p", `The queue forgets discarded records and their errors, and will not deliver them. They stay in ${q.topic}. `,
      selection === "all" && INCLUDES_NEW),
    submit: async () => `Discarded ${await changeDeadRecords(q, "discard", selection)}`,
  }));
}

/**
 * Returns the buttons that redrive and discard the selection.
 * @param {Queue} q
 * @param {Selection} selection
 * @param {{suffix?: string, inRow?: boolean}} options `suffix` ends both labels, and `inRow` makes them small icons
 */
export function deadRecordButtons(q, selection, { suffix = "", inRow = false } = {}) {
  const shared = { iconOnly: inRow, disabledReason: missingGrant("admin", q.topic) };
  return [
    button(`Redrive${suffix}`, () => redrive(q, selection), { ...shared, icon: "reload", kind: inRow ? "quiet" : undefined }),
    button(`Discard${suffix}`, () => discard(q, selection), { ...shared, icon: "trash", kind: inRow ? "quiet" : "danger" }),
  ];
}
