// The dialogs that change where copies live.

import { send } from "../api/client.js";
import { h } from "../lib/dom.js";
import { bytes, plural, sum } from "../lib/format.js";
import { once } from "../lib/watch.js";
import { openDialog } from "../ui/dialog.js";
import { icon } from "../ui/icons.js";
import { empty, failure, loading, notice } from "../ui/states.js";
import { table } from "../ui/table.js";

/** @typedef {import("../api/types.js").Broker} Broker */
/** @typedef {import("../api/types.js").Move} Move */
/** @typedef {import("../api/types.js").Plan} Plan */

/** @param {Move} move */
export const moveKey = ({ topic, partition, from, to }) => `${topic}/${partition}/${from}/${to}`;

/** @param {Move} move */
const way = ({ from, to }) => (from === null ? `add on ${to}` : to === null ? `drop from ${from}` : h("span.way", from, icon("right"), h("span.unseen", " to "), to));

/** @type {import("../ui/table.js").Column<Move>[]} */
export const MOVE_COLUMNS = [
  { title: "Topic", class: "grow", cell: (m) => h("span.name", { title: m.topic }, m.topic) },
  { title: "Partition", class: "num", cell: (m) => m.partition },
  { title: "Brokers", cell: way },
];

/** @param {Plan} plan */
function planView({ moves, leaders }) {
  if (moves.length + leaders.length === 0) return empty("good", "Already even", "No copy needs to move, and no leader needs to change.");
  const size = sum(moves, (m) => m.total_bytes);
  return [
    notice("info", `This is a dry run: ${plural(moves.length, "copy", "copies")} would move${size ? ` (${bytes(size)})` : ""}, and ${plural(leaders.length, "leader")} would change. Traffic goes on meanwhile.`),
    moves.length > 0 && [h("h3", "Copies"), table({ name: "plan", rows: moves, key: moveKey, columns: [...MOVE_COLUMNS, { title: "Size", class: "num", cell: (m) => bytes(m.total_bytes) }] })],
    leaders.length > 0 && [h("h3", "Preferred leaders"), table({ name: "leaders", rows: leaders, key: moveKey, columns: MOVE_COLUMNS })],
  ];
}

export function openRebalance() {
  openDialog((signal) => {
    /** @type {import("../lib/watch.js").Loaded<Plan>} */
    const plan = once(() => send("POST", "v1/cluster/rebalance", { dry_run: true }, signal));
    return {
      title: "Rebalance the cluster",
      confirm: "Start",
      ready: () => Boolean(plan.value?.moves.length || plan.value?.leaders.length),
      body: () => h("div.preview", plan.error ? failure(plan.error) : plan.value ? planView(plan.value) : loading()),
      async submit() {
        const { moves, leaders } = await send("POST", "v1/cluster/rebalance", {});
        return `Started ${plural(moves.length, "move")} and ${plural(leaders.length, "leader change")}`;
      },
    };
  });
}

/**
 * @param {{title: string, confirm: string, dismiss?: string, danger?: boolean}} dialog
 * @param {string} text
 * @param {string} method
 * @param {string} path
 * @param {string} done
 */
function confirmCall(dialog, text, method, path, done) {
  openDialog(() => ({ ...dialog, body: () => h("p", text), submit: () => send(method, path).then(() => done) }));
}

export const openCancel = () =>
  confirmCall({ title: "Cancel all moves?", confirm: "Cancel them", dismiss: "Keep moving", danger: true },
    "Copies that have not finished moving stay where they were. Finished moves are not undone.", "DELETE", "v1/cluster/moves", "Cancelled the moves");

/** @param {Broker} broker */
export const openDrain = ({ id, replicas }) =>
  confirmCall({ title: `Drain broker ${id}?`, confirm: "Drain" },
    `Its ${plural(replicas, "copy moves", "copies move")} to other brokers while traffic goes on, and it is given no new ones. Once it holds none, it can be stopped and forgotten.`,
    "POST", `v1/brokers/${id}/drain`, `Draining broker ${id}`);

/** @param {Broker} broker */
export const openUndrain = ({ id }) =>
  confirmCall({ title: `Stop draining broker ${id}?`, confirm: "Undrain" },
    "It can be given copies again. Those that have left come back only with a rebalance.", "DELETE", `v1/brokers/${id}/drain`, `Broker ${id} is no longer draining`);

/** @param {Broker} broker */
export const openForget = ({ id }) =>
  confirmCall({ title: `Forget broker ${id}?`, confirm: "Forget", danger: true },
    "It is stopped and holds nothing. The cluster will no longer list it or wait for it.", "DELETE", `v1/brokers/${id}`, `Forgot broker ${id}`);
