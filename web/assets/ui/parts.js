// This module has the small layout components that screens are built from.

import { h } from "../lib/dom.js";
import { link } from "../lib/route.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @param {{title: string, trail?: [string, string][], beside?: Child, actions?: Child}} heading `trail` is the breadcrumbs, as [label, link] */
export const pageHead = ({ title, trail = [], beside, actions }) =>
  h("header.page-head",
    h("div.page-title", h("span.trail", trail.map(([label, href]) => h("a", { href }, label))), h("h1", title), beside),
    h("div.actions", actions));

/**
 * @param {string} title
 * @param {Child} tools
 * @param {Child[]} content
 */
export const card = (title, tools, ...content) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), h("div.actions", tools)), content);

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h("span.badge", { class: tone }, text);

/**
 * Renders a status label. The state is given as text as well as by colour.
 * @param {Tone} tone
 * @param {string} text
 */
export const status = (tone, text) => h("span.status", { class: tone }, text);

/** @param {Child} text */
export const muted = (text) => h("span.muted", text);

/**
 * Renders a row of headline numbers, each with a label and an optional note.
 * @param {[label: string, figure: Child, note?: Child][]} figures
 */
export const stats = (figures) =>
  h("dl.stats", figures.map(([label, figure, note]) => h("div", h("dt", label), h("dd", h("strong", figure), h("span.muted", note)))));

/** @param {[label: Child, value: Child][]} pairs */
export const facts = (pairs) => h("dl.facts", pairs.map(([label, value]) => h("div", h("dt", label), h("dd", value))));

/**
 * Renders a bar that is filled to the given fraction, from 0 to 1.
 * @param {number} fraction
 * @param {string} [label] if given, screen readers announce the bar as a progress bar with this label
 */
export function meter(fraction, label) {
  const percent = Math.round(100 * Math.min(fraction || 0, 1));
  const role = label ? { role: "progressbar", "aria-label": label, "aria-valuenow": percent } : { "aria-hidden": true };
  return h("span.meter", role, h("span", { style: { width: `${percent}%` } }));
}

/**
 * Renders a number next to a bar. `fraction` is the number divided by the largest number in its column.
 * @param {string} text
 * @param {number} fraction
 */
export const gauge = (text, fraction) => h("span.gauge", h("span", text), meter(fraction));

/** @param {string} topic */
export const topicLink = (topic) => h("a.name", { href: link(["topics", topic]), title: topic }, topic);

/** @param {{topic: string, group: string}} g */
export const groupLink = ({ topic, group }) => h("a.name", { href: link(["groups", topic, group]), title: group }, group);

/**
 * @param {{topic: string, queue: string}} q
 * @param {string} [tab]
 */
export const queueHref = ({ topic, queue }, tab) => link(["queues", topic, queue, ...(tab ? [tab] : [])]);

/** @param {{topic: string, queue: string}} q */
export const queueLink = (q) => h("a.name", { href: queueHref(q), title: `${q.topic}/${q.queue}` }, q.queue);

/**
 * @param {string} label
 * @param {string[]} tabs
 * @param {string} current
 * @param {(tab: string) => string} hrefOf
 */
export const tabBar = (label, tabs, current, hrefOf) =>
  h("nav.tabs", { "aria-label": label },
    tabs.map((tab) => h("a", { href: hrefOf(tab), "aria-current": tab === current ? "page" : null }, tab)));
