// This module renders the sidebar and the rest of the layout around every screen, and selects the screen from the URL.

import { errorCodeOf, getJSON } from "../api/client.js";
import { session, signOut } from "../api/session.js";
import { h } from "../lib/dom.js";
import { singleValueCache } from "../lib/lifetime.js";
import { link, pathSegments } from "../lib/route.js";
import { loadOnce, watch } from "../lib/watch.js";
import { queuesScreen } from "../queues/list.js";
import { queueScreen } from "../queues/screen.js";
import { button } from "../ui/controls.js";
import { closeDialog, overlayView } from "../ui/dialog.js";
import { icon } from "../ui/icons.js";
import { status } from "../ui/parts.js";
import { emptyPlaceholder, notice } from "../ui/states.js";
import { themeButton } from "../ui/theme.js";
import { brokersScreen } from "./brokers.js";
import { groupScreen } from "./group.js";
import { groupsScreen } from "./groups.js";
import { clusterHealth } from "./health.js";
import { overviewScreen } from "./overview.js";
import { topicScreen } from "./topic.js";
import { topicsScreen } from "./topics.js";

/** @typedef {import("../lib/watch.js").Loaded<import("../api/types.js").Cluster>} LoadedCluster */

const SECTIONS = /** @type {const} */ (["overview", "topics", "groups", "queues", "brokers"]);

/**
 * @param {string[]} path
 * @param {AbortSignal} signal
 * @param {LoadedCluster} cluster
 * @returns {import("../lib/dom.js").View}
 */
function screenForPath([section, topic, name], signal, cluster) {
  if (section === "overview") return overviewScreen(signal, cluster);
  if (section === "topics") return topic ? topicScreen(topic, signal, cluster) : topicsScreen(signal, cluster);
  if (section === "groups") return name ? groupScreen(topic, name, signal) : groupsScreen(signal);
  if (section === "queues") return name ? queueScreen(topic, name, signal) : queuesScreen(signal);
  if (section === "brokers") return brokersScreen(signal, cluster);
  return () => emptyPlaceholder("search", "There is no such screen", h("a", { href: link([]) }, "Go to the overview"));
}

/**
 * @param {string} section
 * @param {LoadedCluster} cluster
 * @param {string | undefined} version
 */
function sidebar(section, cluster, version) {
  const health = cluster.error ? /** @type {const} */ ({ tone: "bad", word: "No answer" }) : cluster.value && clusterHealth(cluster.value);
  const { name, allow } = session.identity ?? { name: null, allow: [] };
  return h("header.sidebar",
    h("a.brand", { href: link([]) }, h("img", { src: "assets/logo.svg", alt: "", width: 26, height: 26 }), "Millrace"),
    h("nav", { "aria-label": "Main" },
      SECTIONS.map((each) => h("a", { href: link([each]), "aria-current": each === section ? "page" : null }, icon(each), each)),
      h("a.wide", { href: "docs" }, icon("code"), "API")),
    h("div.sidebar-foot",
      name && h("div", h("span.name", { title: `Grants: ${allow.join(", ")}` }, name),
        button("Sign out", () => signOut(), { icon: "exit", kind: "quiet", iconOnly: true })),
      h("div", h("span", { title: version && `Millrace ${version}` }, health && status(health.tone, health.word)), themeButton())));
}

/** Moves the focus and the scroll position to the top of the screen, as loading a new page would. */
function focusScreen() {
  document.querySelector("main")?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** @param {AbortSignal} signal is aborted when the user is signed out */
export function appLayout(signal) {
  /** @type {LoadedCluster} */
  const cluster = watch(signal, 2000, () => getJSON("v1/cluster", signal));
  const about = loadOnce(() => getJSON("healthz", signal));
  const screens = singleValueCache(signal);
  let first = true;

  return () => {
    const [section = "overview", ...names] = pathSegments();
    // The tab's name is left out of the path, so that a change of tab keeps the same screen.
    const path = [section, ...names.slice(0, section === "topics" ? 1 : 2)];
    const screen = screens(path.join("/"), (lifetime) => {
      lifetime.addEventListener("abort", closeDialog);
      document.title = `${path[2] ?? path[1] ?? section[0].toUpperCase() + section.slice(1)} · Millrace`;
      return screenForPath(path, lifetime, cluster);
    });
    return [
      h("button.skip", { type: "button", onclick: focusScreen }, "Skip to the content"),
      sidebar(section, cluster, about.value?.version),
      h("main.stack", { key: path.join("/"), tabindex: -1, mounted: () => (first ? (first = false) : focusScreen()) },
        errorCodeOf(cluster.error) === "unreachable" && notice("bad", h("strong", "The broker that served this page does not answer. "),
          "What is shown may be out of date. Trying again…"),
        screen()),
      overlayView(),
    ];
  };
}
