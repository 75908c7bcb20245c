// This screen lists the brokers and the replica moves in progress.

import { listAllPages } from "../api/client.js";
import { missingGrant } from "../api/session.js";
import { h } from "../lib/dom.js";
import { bytes, count, plural, UNKNOWN } from "../lib/format.js";
import { watch } from "../lib/watch.js";
import { button } from "../ui/controls.js";
import { badge, card, gauge, meter, muted, pageHead } from "../ui/parts.js";
import { emptyPlaceholder, whenLoaded } from "../ui/states.js";
import { table } from "../ui/table.js";
import { brokerStatus } from "./health.js";
import { MOVE_COLUMNS, moveKey, openCancelMoves, openDrain, openForget, openRebalance, openUndrain } from "./scaling.js";

/** @typedef {import("../api/types.js").Broker} Broker */
/** @typedef {import("../api/types.js").Cluster} Cluster */
/** @typedef {import("../api/types.js").Move} Move */

/**
 * @param {Cluster} cluster
 * @returns {import("../ui/table.js").Column<Broker>[]}
 */
export function brokerColumns({ brokers, controller }) {
  const gaugeCell = (/** @type {"leaders" | "replicas"} */ what) => {
    const most = Math.max(...brokers.map((b) => b[what]));
    return (/** @type {Broker} */ b) => gauge(count(b[what]), b[what] / most);
  };
  return [
    { title: "Broker", cell: (b) => [h("strong", b.id), b.id === controller && badge("info", "controller")] },
    { title: "State", cell: brokerStatus },
    { title: "Address", class: "grow wide", cell: (b) => h("span.name.mono", { title: b.url }, b.url) },
    { title: "Rack", class: "wide", cell: (b) => b.rack || muted(UNKNOWN) },
    { title: "Leaders", class: "num gauged wide", cell: gaugeCell("leaders") },
    { title: "Replicas", class: "num gauged", cell: gaugeCell("replicas") },
  ];
}

/** @param {Broker} broker */
function brokerActionButtons(broker) {
  const disabledReason = missingGrant("admin", "*");
  const forgetBlocker = broker.replicas > 0 ? "Drain the broker first" : broker.alive ? "Stop the broker first" : "";
  return [
    button(broker.draining ? "Undrain" : "Drain", () => (broker.draining ? openUndrain : openDrain)(broker),
      { kind: "quiet", disabledReason }),
    button("Forget", () => openForget(broker), { kind: "quiet", disabledReason: disabledReason || forgetBlocker }),
  ];
}

/** @param {Broker} broker */
function metadataRoleCell({ metadata_role: role }) {
  return role === "voter" || role === "learner" ? role : muted(role ?? UNKNOWN);
}

/**
 * These columns appear on this screen, but not in the overview's table of brokers.
 * @type {import("../ui/table.js").Column<Broker>[]}
 */
const DETAIL_COLUMNS = [
  { title: "Metadata role", class: "wide", cell: metadataRoleCell },
  { title: "Feature level", class: "num wide", cell: (b) => b.feature_level ?? muted(UNKNOWN) },
  { title: "", class: "tools", cell: brokerActionButtons },
];

/** @param {Move} move */
function moveProgressCell({ to, copied_bytes: copied, total_bytes: total }) {
  if (to === null) return muted("nothing to copy");
  if (copied == null || total == null) return muted("no leader answers");
  return h("span.gauge", h("span", `${bytes(copied)} of ${bytes(total)}`), meter(total > 0 ? copied / total : 1, "Copied"));
}

/** @param {Move[]} rows */
function movesTable(rows) {
  if (rows.length === 0) {
    return emptyPlaceholder("balance", "Nothing is moving", "Copies move when you rebalance, drain a broker or change a topic's replicas.");
  }
  return table({ name: "moves", rows, key: moveKey, columns: [...MOVE_COLUMNS, { title: "Copied", class: "num", cell: moveProgressCell }] });
}

/**
 * @param {AbortSignal} signal
 * @param {import("../lib/watch.js").Loaded<Cluster>} cluster
 */
export function brokersScreen(signal, cluster) {
  /** @type {import("../lib/watch.js").Loaded<Move[]>} */
  const moves = watch(signal, 1000, () => listAllPages("v1/cluster/moves", signal));
  const disabledReason = missingGrant("admin", "*");
  /** @param {import("../api/types.js").Cluster} c */
  const brokersTable = (c) =>
    table({ rows: c.brokers, key: (b) => b.id, columns: [...brokerColumns(c), ...DETAIL_COLUMNS] });
  return () => {
    const left = moves.value?.length ?? 0;
    const level = cluster.value?.feature_level;
    return [
      pageHead({ title: "Brokers", beside: level !== undefined && badge("plain", `feature level ${level}`),
        actions: button("Rebalance", openRebalance, { icon: "balance", kind: "primary", disabledReason }) }),
      h("section.card", { "aria-label": "Brokers" }, whenLoaded(cluster, brokersTable)),
      card("Moves", left > 0 && [muted(`${plural(left, "move")} to go`),
        button("Cancel moves", openCancelMoves, { kind: "danger", disabledReason })],
        whenLoaded(moves, movesTable)),
    ];
  };
}
