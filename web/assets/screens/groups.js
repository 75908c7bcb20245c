// This module lists consumer groups, either of the whole cluster or of one topic.

import { curlCommand } from "../api/curl.js";
import { lagHistory, listGroups } from "../api/lag.js";
import { groupPath } from "../api/resources.js";
import { h } from "../lib/dom.js";
import { count, durationText, plural, relativeTime, UNKNOWN } from "../lib/format.js";
import { watch } from "../lib/watch.js";
import { trendSparkline } from "../ui/chart.js";
import { filterBySearch, searchBox } from "../ui/controls.js";
import { copyableCommand } from "../ui/export.js";
import { gauge, groupLink, pageHead, status, topicLink } from "../ui/parts.js";
import { emptyPlaceholder, whenLoaded } from "../ui/states.js";
import { table } from "../ui/table.js";

/** @typedef {import("../api/types.js").GroupSummary} GroupSummary */

/** @param {number} members */
export const groupStatus = (members) => (members > 0 ? status("good", plural(members, "member")) : status("plain", "No members"));

/**
 * These columns serve both a list of groups and a group's partitions.
 * @type {import("../ui/table.js").Column<import("../api/types.js").GroupProgress>[]}
 */
export const progressColumns = [
  {
    title: "Oldest unread",
    class: "num wide",
    cell: (p) => (p.oldest_unread ? durationText(Date.now() - p.oldest_unread) : p.lag === 0 ? "none" : UNKNOWN),
    sort: (p) => p.oldest_unread && Date.now() - p.oldest_unread,
  },
  {
    title: "Last commit",
    class: "num wide",
    cell: (p) => (p.last_commit ? relativeTime(p.last_commit) : UNKNOWN),
    sort: (p) => p.last_commit,
  },
];

/**
 * @param {GroupSummary[]} groups
 * @returns {Record<"group" | "topic" | "members" | "lag" | "lagTrend", import("../ui/table.js").Column<GroupSummary>>}
 */
export function groupColumns(groups) {
  const worst = groups.reduce((most, g) => Math.max(most, g.lag ?? 0), 0);
  return {
    group: { title: "Group", class: "grow", cell: groupLink, sort: (g) => g.group },
    topic: { title: "Topic", class: "grow", cell: (g) => topicLink(g.topic), sort: (g) => g.topic },
    members: { title: "Members", class: "wide", cell: (g) => groupStatus(g.member_count), sort: (g) => g.member_count },
    lag: { title: "Lag", class: "num gauged", cell: (g) => gauge(count(g.lag), (g.lag ?? 0) / worst), sort: (g) => g.lag },
    lagTrend: { title: "Trend", class: "narrow wide", cell: (g) => trendSparkline(lagHistory(g.topic, g.group)) },
  };
}

/**
 * @param {AbortSignal} signal
 * @param {string} [ofTopic]
 */
export function groupListing(signal, ofTopic) {
  const groups = watch(signal, 2000, () => listGroups(signal, ofTopic));

  /** @param {GroupSummary[]} all */
  function listing(all) {
    if (all.length === 0) {
      return emptyPlaceholder("groups", "No consumer groups", "A group begins with its first poll:",
        copyableCommand(curlCommand(`${groupPath(ofTopic ?? "orders", "billing")}/poll`, { body: '{"member":"worker-1"}' })));
    }
    const rows = filterBySearch(all, (g) => `${g.group} ${g.topic}`);
    const { group, topic, members, lag, lagTrend } = groupColumns(all);
    const columns = [group, ...(ofTopic ? [] : [topic]), members, lag, lagTrend, ...progressColumns];
    return rows.length > 0
      ? table({ rows, columns, key: (g) => `${g.topic}/${g.group}` })
      : emptyPlaceholder("search", "No group or topic has that in its name");
  }
  return () => h("section.card", whenLoaded(groups, listing));
}

/** @param {AbortSignal} signal */
export function groupsScreen(signal) {
  const listing = groupListing(signal);
  return () => [pageHead({ title: "Groups", actions: searchBox("Search groups") }), listing()];
}
