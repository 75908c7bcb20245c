// This module shows the throughput of the cluster or of one topic.

import { brokersText, bytes, compactNumber } from "../lib/format.js";
import { param, setParams } from "../lib/route.js";
import { chart } from "../ui/chart.js";
import { segmented } from "../ui/controls.js";
import { card } from "../ui/parts.js";
import { notice, whenLoaded } from "../ui/states.js";

/** @typedef {import("../api/types.js").Rates} Rates */

const RECENT_SECONDS = 10;

/**
 * Returns the recent produce ("in") or consume ("out") rate, as one of the headline numbers that `stats` renders.
 * @param {Rates | undefined} rates
 * @param {"in" | "out"} direction
 * @returns {[string, string, string]}
 */
export function rateStat(rates, direction) {
  const average = (/** @type {"records" | "bytes"} */ what) =>
    rates && rates.samples.slice(-RECENT_SECONDS).reduce((total, sample) => total + sample[`${what}_${direction}`], 0) / RECENT_SECONDS;
  return [direction === "in" ? "Produced" : "Consumed", `${compactNumber(average("records"))}/s`, `${bytes(average("bytes"))}/s`];
}

/** @param {import("../lib/watch.js").Loaded<Rates>} rates */
export function throughputCard(rates) {
  const what = param("rate") === "bytes" ? "bytes" : "records";
  return card("Throughput", segmented("Unit", [["records", "Records"], ["bytes", "Bytes"]], what, (rate) => setParams({ rate })),
    whenLoaded(rates, ({ samples, missing_brokers: missing }) => {
      const points = (/** @type {"in" | "out"} */ direction) =>
        samples.map((sample) => ({ time: sample.timestamp, value: sample[`${what}_${direction}`] }));
      return [
        chart("Throughput",
          [{ label: "Produced", color: "in", points: points("in") }, { label: "Consumed", color: "out", points: points("out") }],
          { binary: what === "bytes", unit: "/s" }),
        missing.length > 0 &&
          notice("info", `Leaves out ${brokersText(missing)}, which did not answer.`),
      ];
    }));
}
