// This module is a topic's Sources tab: each source's mark in each partition, a page at a time.

import { request, sendJSON } from "../api/client.js";
import { topicPath } from "../api/resources.js";
import { missingGrant } from "../api/session.js";
import { h } from "../lib/dom.js";
import { count, dateTime, relativeTime } from "../lib/format.js";
import { singleValueCache } from "../lib/lifetime.js";
import { watch } from "../lib/watch.js";
import { button } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { emptyPlaceholder, whenLoaded } from "../ui/states.js";
import { pager, table } from "../ui/table.js";

/** @typedef {import("../api/types.js").Source} Source */

const PAGE_MARKS = 50;

/**
 * Loads one page of marks. Sequences are read as strings, because they may have more digits than a number keeps.
 * @param {string} topic
 * @param {string} after
 * @param {AbortSignal} signal
 * @returns {Promise<{sources: Source[], next?: string}>}
 */
async function loadPage(topic, after, signal) {
  const text = await request("GET", `${topicPath(topic)}/sources`, { query: { limit: PAGE_MARKS, after }, signal });
  return JSON.parse(text.replace(/"sequence":(\d+)/g, '"sequence":"$1"'));
}

/**
 * @param {string} topic
 * @param {string} source
 */
function openForgetDialog(topic, source) {
  openDialog(() => ({
    title: `Forget ${source}?`,
    confirm: "Forget source",
    danger: true,
    body: () => h("p", "Its marks are removed from every partition, and its records stay. If its sender repeats a record, that is stored again."),
    async submit() {
      await sendJSON("DELETE", `${topicPath(topic)}/sources/${encodeURIComponent(source)}`);
      return `Forgot ${source}`;
    },
  }));
}

/**
 * @param {string} topic
 * @returns {import("../ui/table.js").Column<Source>[]}
 */
const columnsFor = (topic) => [
  { title: "Source", class: "mono", cell: (s) => s.source },
  { title: "Partition", class: "num", cell: (s) => s.partition },
  { title: "Sequence", class: "num", cell: (s) => s.sequence },
  { title: "Updated", class: "num wide", cell: (s) => h("span", { title: dateTime(s.updated) }, relativeTime(s.updated)) },
  {
    title: "",
    class: "tools",
    cell: (s) => button("Forget", () => openForgetDialog(topic, s.source), { kind: "quiet", disabledReason: missingGrant("admin", topic) }),
  },
];

/**
 * @param {AbortSignal} signal
 * @param {string} topic
 */
export function sourcesTab(signal, topic) {
  /** Where each page up to the current one begins. */
  const starts = [""];
  const pages = singleValueCache(signal);

  /** @param {Awaited<ReturnType<typeof loadPage>>} page */
  function listing({ sources, next }) {
    const earlier = (starts.length - 1) * PAGE_MARKS;
    if (sources.length === 0 && earlier === 0) {
      return emptyPlaceholder("send", "No sources",
        "When records have a source and a sequence, each partition remembers the highest sequence and drops repeats.");
    }
    return [
      table({ rows: sources, columns: columnsFor(topic), key: (s) => `${s.source}:${s.partition}` }),
      (next || earlier > 0) &&
        pager(sources.length > 0 ? `${count(earlier + 1)}–${count(earlier + sources.length)}` : "No more sources",
          earlier > 0 && (() => starts.pop()), next ? () => starts.push(next) : false),
    ];
  }

  return () => {
    const after = starts[starts.length - 1];
    return h("section.card", whenLoaded(pages(after, (lifetime) => watch(lifetime, 5000, () => loadPage(topic, after, lifetime))), listing));
  };
}
