// This module has the dialogs that rebalance the cluster, cancel moves, and drain or forget a broker.

import { sendJSON } from "../api/client.js";
import { h } from "../lib/dom.js";
import { bytes, plural, sum } from "../lib/format.js";
import { loadOnce } from "../lib/watch.js";
import { openDialog } from "../ui/dialog.js";
import { muted } from "../ui/parts.js";
import { errorNotice, loading, notice } from "../ui/states.js";
import { table } from "../ui/table.js";

/** @typedef {import("../api/types.js").Broker} Broker */
/** @typedef {import("../api/types.js").Move} Move */
/** @typedef {import("../api/types.js").Plan} Plan */

/** @param {Move} move */
export const moveKey = ({ topic, queue = "", partition, from, to }) => `${topic}/${queue}/${partition}/${from}/${to}`;

/** @param {Move} move */
function moveText({ from, to }) {
  if (from === null) return `add on ${to}`;
  return to === null ? `drop from ${from}` : `${from} → ${to}`;
}

/** @type {import("../ui/table.js").Column<Move>[]} */
export const MOVE_COLUMNS = [
  { title: "Topic", class: "grow", cell: (m) => h("span.name", { title: m.topic }, m.topic) },
  {
    title: "Partition",
    class: "num",
    cell: (m) => (m.queue ? h("span.name.queue-log", { title: m.queue }, muted("queue "), m.queue) : m.partition),
  },
  { title: "Brokers", cell: moveText },
];

/** @param {Plan} plan */
function planView({ moves, leaders = [] }) {
  const size = sum(moves, (m) => m.total_bytes);
  const changes = [
    moves.length > 0 && `${plural(moves.length, "copy", "copies")} would move${size ? ` (${bytes(size)})` : ""}`,
    leaders.length > 0 && `${plural(leaders.length, "preferred leader")} would change`,
  ].filter(Boolean);
  if (changes.length === 0) return notice("good", "Nothing needs to move.");
  /** @type {import("../ui/table.js").Column<Move>} */
  const sizeColumn = { title: "Size", class: "num", cell: (m) => bytes(m.total_bytes) };
  return [
    notice("info", `This is a dry run: ${changes.join(", and ")}.`),
    moves.length > 0 && [h("h3", "Copies"), table({ name: "plan", rows: moves, key: moveKey, columns: [...MOVE_COLUMNS, sizeColumn] })],
    leaders.length > 0 && [h("h3", "Preferred leaders"), table({ name: "leaders", rows: leaders, key: moveKey, columns: MOVE_COLUMNS })],
  ];
}

/**
 * Opens a dialog that shows a dry run of a POST to `path`. The user can confirm the real request once the dry run has
 * loaded.
 * @param {{title: string, confirm: string}} dialog
 * @param {string} text
 * @param {string} path
 */
function confirmAfterDryRun(dialog, text, path) {
  openDialog((signal) => {
    /** @type {import("../lib/watch.js").Loaded<Plan>} */
    const plan = loadOnce(() => sendJSON("POST", path, { dry_run: true }, signal));
    return {
      ...dialog,
      ready: () => plan.value !== undefined,
      body: () => [h("p", text), h("div.preview", plan.error ? errorNotice(plan.error) : plan.value ? planView(plan.value) : loading())],
      submit: async () => `Started, with ${plural((await sendJSON("POST", path, {})).moves.length, "move")}`,
    };
  });
}

export const openRebalance = () =>
  confirmAfterDryRun({ title: "Rebalance the cluster", confirm: "Start" },
    "Copies and leaders are evened out over the brokers, while traffic goes on.", "v1/cluster/rebalance");

/** @param {Broker} broker */
export const openDrain = ({ id }) =>
  confirmAfterDryRun({ title: `Drain broker ${id}`, confirm: "Drain" },
    "Its copies move to other brokers while traffic goes on, and it is given no new ones. Then it can be stopped and forgotten.",
    `v1/brokers/${id}/drain`);

/**
 * @param {{title: string, confirm: string, dismiss?: string, danger?: boolean}} dialog
 * @param {string} text
 * @param {string} method
 * @param {string} path
 * @param {string} done
 */
function confirmRequest(dialog, text, method, path, done) {
  openDialog(() => ({ ...dialog, body: () => h("p", text), submit: () => sendJSON(method, path).then(() => done) }));
}

export const openCancelMoves = () =>
  confirmRequest({ title: "Cancel all moves?", confirm: "Cancel them", dismiss: "Keep moving", danger: true },
    "Copies that are still moving stay where they were, which also ends unfinished drains and takes back an unfinished raise of replicas.",
    "DELETE", "v1/cluster/moves", "Cancelled the moves");

/** @param {Broker} broker */
export const openUndrain = ({ id }) =>
  confirmRequest({ title: `Stop draining broker ${id}?`, confirm: "Undrain" },
    "It can be given copies again. Those that have left come back only with a rebalance.",
    "DELETE", `v1/brokers/${id}/drain`, `Broker ${id} is no longer draining`);

/** @param {Broker} broker */
export const openForget = ({ id }) =>
  confirmRequest({ title: `Forget broker ${id}?`, confirm: "Forget", danger: true },
    "It is stopped and holds nothing. The cluster will no longer list it or wait for it.",
    "DELETE", `v1/brokers/${id}`, `Forgot broker ${id}`);
