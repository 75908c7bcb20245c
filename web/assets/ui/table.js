// This module renders sortable tables. They are paged, so that at most 50 rows are in the DOM however long the list
// is.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { param, setParams } from "../lib/route.js";
import { button } from "./controls.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Child} cell
 * @property {(row: T) => string | number | null | undefined} [sort]
 * @property {string} [class] "num" aligns figures, "wide" hides the column on a phone, "grow" takes spare width and
 *   "narrow" none, "gauged" keeps the title above the figure of a gauge
 */

/**
 * @template T
 * @typedef {object} Table
 * @property {Column<T>[]} columns
 * @property {T[]} rows
 * @property {(row: T) => string | number} key
 * @property {string} [name] a prefix for the table's URL parameters, needed when a screen has several tables
 */

const PAGE_ROWS = 50;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @param {string} name
 * @param {string} what
 */
const paramName = (name, what) => (name ? `${name}-${what}` : what);

/**
 * Returns the rows to show, sorted and paged according to the URL's parameters.
 * @template T
 * @param {Table<T>} t
 */
export function visibleRows({ columns, rows, name = "" }) {
  const order = param(paramName(name, "sort"));
  const sort = columns.find((column) => column.title === order.replace(/^-/, ""))?.sort;
  if (sort) rows = [...rows].sort((a, b) => (order.startsWith("-") ? -1 : 1) * compare(sort(a), sort(b)));
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(parseInt(param(paramName(name, "page"))) || 1, pages));
  return { shown: rows.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS), page, pages };
}

/**
 * @param {string | number | null | undefined} a
 * @param {string | number | null | undefined} b
 */
const compare = (a, b) => (typeof a === "string" && typeof b === "string" ? collator.compare(a, b) : Number(a ?? -1) - Number(b ?? -1));

/**
 * @template T
 * @param {Table<T>} t
 */
export function table(t) {
  const { columns, rows, key, name = "" } = t;
  const { shown, page, pages } = visibleRows(t);
  const turn = (/** @type {number} */ to) => () => setParams({ [paramName(name, "page")]: to > 1 ? to : "" });
  const first = (page - 1) * PAGE_ROWS;
  return h("div.table",
    h("div.scroll",
      h("table",
        h("thead", h("tr", columns.map((column) => columnHeading(column, name)))),
        h("tbody",
          shown.map((row) => h("tr", { key: key(row) }, columns.map((column) => h("td", { class: column.class }, column.cell(row)))))))),
    pages > 1 && pager(`${count(first + 1)}–${count(first + shown.length)} of ${count(rows.length)}`, page > 1 && turn(page - 1),
      page < pages && turn(page + 1)));
}

/**
 * @template T
 * @param {Column<T>} column
 * @param {string} name
 */
function columnHeading({ title, sort, class: kind }, name) {
  if (!sort) return h("th", { class: kind, scope: "col" }, title);
  const order = param(paramName(name, "sort"));
  const [up, down] = [order === title, order === `-${title}`];
  // The first click sorts a numeric column in descending order.
  const next = up || (!down && kind?.includes("num")) ? `-${title}` : title;
  const onclick = () => setParams({ [paramName(name, "sort")]: next, [paramName(name, "page")]: "" });
  return h("th", { class: kind, scope: "col", "aria-sort": up ? "ascending" : down ? "descending" : null },
    h("button", { type: "button", onclick }, title, (up || down) && icon(up ? "up" : "down")));
}

/**
 * @param {Child} text
 * @param {false | (() => void)} back
 * @param {false | (() => void)} on
 */
export const pager = (text, back, on) =>
  h("div.pager", h("span.muted", text),
    button("Previous page", () => back && back(), { icon: "left", iconOnly: true, disabledReason: back ? "" : "This is the first page" }),
    button("Next page", () => on && on(), { icon: "right", iconOnly: true, disabledReason: on ? "" : "There is no next page" }));
