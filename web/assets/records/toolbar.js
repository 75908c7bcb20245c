// This module renders the controls that select which records are listed. Each change adds an entry to the browser's
// history.

import { h } from "../lib/dom.js";
import { inputTime } from "../lib/format.js";
import { linkWith, navigate, param } from "../lib/route.js";
import { bindField, partitionChoices, segmented, select, valueOf } from "../ui/controls.js";

/** @type {import("../ui/controls.js").Choices} */
const ORIGINS = [["newest", "Newest"], ["oldest", "Oldest"], ["offset", "Offset"], ["time", "Time"], ["live", "Live"]];
const HOUR_MS = 3_600_000;

/**
 * @param {import("./query.js").RecordQuery} query
 * @param {() => void} again repeats the search
 */
export function toolbar(query, again) {
  const { from, at, partition } = query;
  const draft = { q: param("q"), match: param("match"), at: from === "time" ? inputTime(at) : String(at) };

  /** @param {import("../lib/route.js").Query} changes */
  function apply(changes) {
    const typed = from === "time" ? new Date(draft.at).getTime() || at : from === "offset" ? draft.at : "";
    const before = linkWith({});
    const after = linkWith({ at: typed, match: draft.match, q: draft.q, ...changes });
    if (after === before) again();
    else navigate(after);
  }
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    apply({});
  };
  const startAt = (/** @type {string} */ origin) =>
    apply({ from: origin === "newest" ? "" : origin, at: origin === "time" ? 1000 * Math.floor((Date.now() - HOUR_MS) / 1000) : "" });

  return (/** @type {number} */ partitions) =>
    h("form.toolbar", { role: "search", onsubmit },
      segmented("Start from", ORIGINS, from, startAt),
      from === "offset" &&
        h("input.offset", { ...bindField(draft, "at"), type: "number", min: 0, required: true, "aria-label": "First offset" }),
      from === "time" &&
        h("input", { ...bindField(draft, "at"), type: "datetime-local", step: 1, required: true, "aria-label": "Earliest time" }),
      select({ "aria-label": "Partition", value: String(partition ?? ""),
        onchange: (/** @type {Event} */ event) => apply({ partition: valueOf(event) }) },
        [["", "All partitions"], ...partitionChoices(partitions)]),
      h("div.filter",
        select({ ...bindField(draft, "match"), "aria-label": "Kind of filter" }, [["", "Text"], ["cel", "CEL"]]),
        h("input", {
          ...bindField(draft, "q"),
          type: "search",
          "aria-label": "Filter",
          class: draft.match && "mono",
          placeholder: draft.match ? 'value.amount > 100 && key == "u7"' : "Find in keys, values and headers",
        }),
        h("button", { type: "submit" }, "Search")));
}
