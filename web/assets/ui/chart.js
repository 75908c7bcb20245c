// This module draws bar charts, and line charts of the last two minutes. A line chart's SVG is stretched to fit any
// width, which would distort text, so the labels are HTML elements next to it.

import { HISTORY_MS } from "../api/history.js";
import { h } from "../lib/dom.js";
import { bytes, compactNumber, count, sum, timeOfDay, UNKNOWN } from "../lib/format.js";

/** @typedef {import("../api/history.js").Point} Point */
/** @typedef {{label: string, points: Point[], color: "in" | "out" | "lag" | "dead"}} Series */
/** @typedef {{label: string, value: number | null}} Bar The value is null if it is unknown. */

const MAX_BAR_LABELS = 8;
const SPANS_MS = [10_000, 30_000, 60_000];
const BOX = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };

/** The title of the chart under the pointer, and the pointer's horizontal position in that chart, from 0 to 1. */
let pointed = { title: "", fraction: 0 };

/**
 * Returns the maximum for the y-axis: a round number that is at least `peak`, and whose half is also round.
 * @param {number} peak
 * @param {boolean} binary
 */
function axisMaximum(peak, binary) {
  if (peak <= 2) return 2;
  const unit = binary ? 1024 ** Math.floor(Math.log2(peak) / 10) : 1;
  const power = unit * 10 ** Math.floor(Math.log10(peak / unit));
  const step = [1, 2, 3, 4, 6, 8, 10].find((n) => n * power >= peak && (n * power) % 2 === 0) ?? 10;
  return binary && step * power >= 1000 * unit ? 1024 * unit : step * power;
}

/**
 * @param {number} top
 * @param {(value: number) => string} figure
 */
const yAxis = (top, figure) => h("div.y-axis", { "aria-hidden": true }, [top, top / 2, 0].map((value) => h("span", figure(value))));

/**
 * @param {Point[]} points
 * @param {(time: number) => number} x
 * @param {(value: number) => number} y
 */
const svgLinePath = (points, x, y) => `M${points.map((p) => `${x(p.time).toFixed(2)} ${y(p.value).toFixed(2)}`).join("L")}h0`;

/**
 * @param {Point[]} points
 * @param {number} time
 */
const nearestPoint = (points, time) =>
  points.reduce((best, p) => (Math.abs(p.time - time) < Math.abs(best.time - time) ? p : best), points[0]);

/**
 * @param {string} title
 * @param {Series[]} series
 * @param {{binary?: boolean, unit?: string}} options `binary` formats the values as sizes in bytes
 */
export function chart(title, series, { binary = false, unit = "" } = {}) {
  const figure = binary ? bytes : compactNumber;
  const drawn = series.filter((s) => s.points.length > 0);
  const all = drawn.flatMap((s) => s.points);
  const start = Math.min(...all.map((p) => p.time));
  const end = Math.max(0, ...all.map((p) => p.time));
  const top = axisMaximum(Math.max(0, ...all.map((p) => p.value)), binary);
  // Use the shortest time span that fits the points, because a sampled history starts only when the page is opened.
  const span = SPANS_MS.find((ms) => all.every((p) => end - p.time <= ms)) ?? HISTORY_MS;
  const x = (/** @type {number} */ time) => 100 - (100 * (end - time)) / span;
  const y = (/** @type {number} */ value) => 100 - (100 * value) / top;
  const marked = pointed.title === title && all.length > 0 ? nearestPoint(all, end - (1 - pointed.fraction) * span).time : null;
  const onpointermove = (/** @type {PointerEvent} */ event) => {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    pointed = { title, fraction: (event.clientX - box.left) / box.width };
  };
  return h("div.chart",
    h("div.legend",
      series.map((s) => h("span.series", { class: s.color }, s.label,
        h("strong", s.points.length > 0 ? figure(nearestPoint(s.points, marked ?? end).value) + unit : UNKNOWN))),
      h("span.muted", marked !== null && timeOfDay(marked))),
    yAxis(top, figure),
    h("div.plot", { role: "img", "aria-label": `${title}, over the last ${span / 1000} seconds`, onpointermove,
      onpointerleave: () => (pointed = { title: "", fraction: 0 }) },
      h("svg", BOX, drawn.map(({ points, color }) => [
        h("path.area", { class: color, d: `${svgLinePath(points, x, y)}V100H${x(points[0].time).toFixed(2)}z` }),
        h("path.line", { class: color, d: svgLinePath(points, x, y) }),
        h("path.line.latest", { class: color, d: svgLinePath(points.slice(-1), x, y) }),
      ])),
      all.length > 0 && x(start) > 50 && h("span.since", `Sampling since ${timeOfDay(start)}`),
      marked !== null && h("span.marker", { style: { left: `${x(marked)}%` } })),
    h("div.x-axis", { "aria-hidden": true }, [span, span / 2, 0].map((ms) => h("span", ms ? `${ms / 1000} s ago` : "now"))));
}

/**
 * Draws a total and its parts. With many parts only some bars are labelled, and each bar's tooltip gives its value.
 * @param {string} title what the values count
 * @param {string} part what each bar stands for, such as "partition"
 * @param {Bar[]} bars
 */
export function barChart(title, part, bars) {
  const top = axisMaximum(Math.max(0, ...bars.map((bar) => bar.value ?? 0)), false);
  const step = Math.ceil(bars.length / MAX_BAR_LABELS);
  const describe = (/** @type {Bar} */ { label, value }) => `${part} ${label}: ${value === null ? "not known" : count(value)}`;
  return h("div.chart.lag",
    h("div.legend", h("span.series", title, h("strong", compactNumber(sum(bars, (bar) => bar.value))))),
    yAxis(top, compactNumber),
    h("div.plot.bars", { role: "list", "aria-label": `${title}, by ${part}` },
      bars.map((bar) => h("div", { role: "listitem", title: describe(bar) },
        h("span.bar", { class: bar.value === null && "unknown", style: { height: `${(100 * (bar.value ?? top)) / top}%` } },
          step === 1 && h("span", compactNumber(bar.value)))))),
    h("div.x-axis.bar-labels", { "aria-hidden": true, class: step > 1 && "sparse" },
      bars.map((bar, i) => h("span", i % step === 0 && bar.label))));
}

/**
 * Returns a sparkline of a lag or a backlog, with its rate of change over the last 30 seconds.
 * @param {Point[]} points
 */
export function trendSparkline(points) {
  const [first, last] = [points[0], points[points.length - 1]];
  if (points.length === 0) return h("span.trend.muted", UNKNOWN);
  if (last.time === first.time) return h("span.trend.muted", "measuring…");
  const recent = points.slice(0, -1).find((p) => p.time >= last.time - 30_000) ?? points[points.length - 2];
  const rate = (1000 * (last.value - recent.value)) / Math.max(1, last.time - recent.time);
  const values = points.map((p) => p.value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const d = svgLinePath(points, (time) => (100 * (time - first.time)) / (last.time - first.time),
    (value) => (high > low ? 90 - (80 * (value - low)) / (high - low) : 50));
  const text = rate === 0 ? "steady" : `${rate > 0 ? "+" : "−"}${compactNumber(Number(Math.abs(rate).toPrecision(2)))}/s`;
  return h("span.trend", { class: rate > 0 ? "rising" : rate < 0 ? "falling" : "muted" }, h("svg", BOX, h("path.line", { d })), text);
}
