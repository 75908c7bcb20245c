// This module is a topic's Records tab: the toolbar, the results of a search or a live tail, and the details of the
// selected record.

import { curlCommand } from "../api/curl.js";
import { recordsPath } from "../api/resources.js";
import { h } from "../lib/dom.js";
import { singleValueCache } from "../lib/lifetime.js";
import { param, setParams } from "../lib/route.js";
import { button, select, valueOf } from "../ui/controls.js";
import { copy, copyableCommand, downloadLines } from "../ui/export.js";
import { capitalized, emptyPlaceholder, errorNotice, loading, notice } from "../ui/states.js";
import { pager } from "../ui/table.js";
import { recordPanel } from "./detail.js";
import { recordList } from "./list.js";
import { produced } from "./produce.js";
import { curlCommandForQuery, PAGE_SIZES, recordQuery } from "./query.js";
import { Search } from "./search.js";
import { searchStatus, tailStatus } from "./status.js";
import { Tail } from "./tail.js";
import { toolbar } from "./toolbar.js";

/** @param {Search | Tail} source */
function emptyListView(source) {
  const { topic, from, filter, partition } = source.query;
  if (source.error) return null;
  if (source instanceof Tail) {
    return emptyPlaceholder("overview", "Waiting for records",
      filter ? "Those that match appear here as they arrive." : "They appear here as they arrive.");
  }
  if (source.state === "running") return loading();
  if (source.state === "stopped") return emptyPlaceholder("search", "Nothing found so far");
  if (filter) return emptyPlaceholder("search", "No record matches");
  if (from === "offset" || from === "time" || partition !== null || source.pages.length > 1 || source.notes.size > 0) {
    return emptyPlaceholder("search", "No records here");
  }
  return emptyPlaceholder("topics", "No records yet", "Produce one with the button above, or from a shell:",
    copyableCommand(curlCommand(recordsPath(topic, null), { body: '{"records":[{"key":"u7","value":{"amount":120}}]}' })));
}

/** @param {Search} search */
function pageControls(search) {
  const onchange = (/** @type {Event} */ event) => setParams({ size: valueOf(event) });
  const size = select({ "aria-label": "Records on a page", value: String(search.query.size), onchange },
    PAGE_SIZES.map((n) => [String(n), `${n} a page`]));
  return pager([size, ` Page ${search.pages.length}`], search.pages.length > 1 && (() => search.previous()),
    search.hasNext && (() => search.next()));
}

/** @param {AbortSignal} signal */
export function recordsTab(signal) {
  const [sources, toolbars, panel] = [singleValueCache(signal), singleValueCache(signal), recordPanel(signal)];
  let searches = 0;
  const again = () => void searches++;
  produced.addEventListener("record", () => param("from") === "live" || again(), { signal });

  return (/** @type {import("../api/types.js").Topic} */ topic) => {
    const query = recordQuery(topic.name);
    const asked = JSON.stringify(query);
    const source = sources(`${asked} ${topic.id} ${searches}`,
      (lifetime) => (query.from === "live" ? new Tail(query, topic.partitions, lifetime) : new Search(query, lifetime)));
    const search = source instanceof Search ? source : null;
    const { records } = source;
    const { openID, detail } = panel(topic, records);
    const open = (/** @type {import("../api/records.js").StoredRecord} */ record) => {
      if (!search) source.stop(); // pause the tail, so that the selected row does not scroll away
      setParams({ open: record.id });
    };
    return [
      toolbars(asked, () => toolbar(query, again))(topic.partitions),
      source.error && errorNotice(source.error),
      source.notes.size > 0 && notice("warn", [...source.notes].slice(0, 5).map((text) => h("p", capitalized(text)))),
      h("div.browser", { class: detail && "split" },
        h("section.card", { "aria-label": "Records" },
          h("header",
            source instanceof Search ? searchStatus(source, again, topic) : tailStatus(source),
            h("div.actions",
              button("Download", () => downloadLines(`${topic.name}.ndjson`, records.map((r) => r.text)),
                { icon: "download", kind: "quiet", disabledReason: records.length ? "" : "No records are listed" }),
              button("Copy as curl", () => copy(curlCommandForQuery(query, search?.pages[0] ?? []), "the command"),
                { icon: "terminal", kind: "quiet" }))),
          records.length > 0 ? recordList(records, openID, open) : emptyListView(source),
          search && (search.hasNext || search.pages.length > 1 || query.size > PAGE_SIZES[0]) && pageControls(search)),
        detail),
    ];
  };
}
