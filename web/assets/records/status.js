// This module renders the status line above the record list: the progress of the search or the tail, and its buttons.

import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { button } from "../ui/controls.js";
import { meter, muted, status } from "../ui/parts.js";
import { TAIL_RECORDS } from "./tail.js";

/** @param {number} n */
const filterErrorText = (n) => n > 0 && `the filter could not be evaluated on ${count(n)}`;

/** @param {(string | false)[]} parts */
const remarks = (...parts) => muted(parts.filter(Boolean).join(" · "));

/**
 * @param {import("./search.js").Search} search
 * @param {() => void} again
 * @param {import("../api/types.js").Topic} topic
 */
export function searchStatus(search, again, topic) {
  const { searched, of, filterErrors } = search.progress;
  const { filter } = search.query;
  const action = {
    running: button("Stop", () => search.stop(), { icon: "stop" }),
    stopped: button(search.error ? "Try again" : "Continue", () => search.resume(), { icon: "play" }),
    done: button("Refresh", again, { icon: "reload" }),
  }[search.state];
  if (search.pages.length === 0) return h("div.standing", action);
  return h("div.standing",
    action,
    h("strong", filter ? plural(search.records.length, "match", "matches") : plural(search.records.length, "record")),
    search.state !== "done" && of > 0 && meter(searched / of, "Search"),
    remarks(Boolean(filter) && `searched ${count(searched)} of ${plural(of, topic.compact ? "offset" : "record")}`, filterErrorText(filterErrors)));
}

/** @param {import("./tail.js").Tail} tail */
export function tailStatus(tail) {
  const running = tail.state === "running";
  return h("div.standing",
    running ? button("Pause", () => tail.stop(), { icon: "pause" }) : button("Resume", () => tail.resume(), { icon: "play" }),
    !running ? status("plain", "Paused") : tail.error ? status("warn", "Reconnecting") : status("good", "Live"),
    remarks(`${count(tail.received)} received`, tail.received > TAIL_RECORDS && `showing the newest ${TAIL_RECORDS}`,
      tail.jumped && "skipped ahead to keep up", filterErrorText(tail.filterErrors)));
}
