// This module has the icons. Each is a single stroked SVG path on a 16×16 grid.

import { h } from "../lib/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";

const PATHS = {
  overview: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
  topics: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  groups: "M6 2.75a2.25 2.25 0 1 0 0 4.5a2.25 2.25 0 1 0 0-4.5M1.75 13.25a4.25 3.75 0 0 1 8.5 0M10.5 3a2.2 2.2 0 0 1 0 4.2M12 9.9a3.8 3.8 0 0 1 2.25 3.35",
  queues: "M2 4v8M5.25 4v8M8.5 8H14M11.5 5.5L14 8l-2.5 2.5",
  brokers: "M2.25 2.5h11.5v4.5H2.25zM2.25 9h11.5v4.5H2.25zM4.75 4.75h.5M4.75 11.25h.5",
  code: "M5.5 4.5L2 8l3.5 3.5M10.5 4.5L14 8l-3.5 3.5",
  terminal: "M2.5 4l4 4-4 4M8.5 12.5h5",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 1 0 0-9M10.5 10.5l3.25 3.25",
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  copy: "M5.75 5.75h8v8h-8zM10.25 3.5V2.25h-8v8H3.5",
  download: "M8 2v8M4.75 7L8 10.25 11.25 7M2.5 13.5h11",
  send: "M14 2L9.75 14 7.25 8.75 2 6.25zM14 2L7.25 8.75",
  edit: "M11 2.25L13.75 5 5.5 13.25l-3.25.5.5-3.25z",
  trash: "M2.5 4.25h11M6 4V2.25h4V4M4 4.5l.6 9.25h6.8L12 4.5",
  play: "M4.5 2.75v10.5L13 8z",
  pause: "M5.25 3v10M10.75 3v10",
  stop: "M3.75 3.75h8.5v8.5h-8.5z",
  rewind: "M2.5 2.5V6H6M2.75 6A5.6 5.6 0 1 1 2.8 10.2",
  reload: "M13.5 2.5V6H10M13.25 6A5.6 5.6 0 1 0 13.2 10.2",
  balance: "M2.5 5h11M11 2.5L13.5 5 11 7.5M13.5 11h-11M5 8.5L2.5 11 5 13.5",
  left: "M10 3.5L5.5 8l4.5 4.5",
  right: "M6 3.5L10.5 8 6 12.5",
  up: "M8 13V3M4.5 6.5L8 3l3.5 3.5",
  down: "M8 3v10M4.5 9.5L8 13l3.5-3.5",
  good: `${RING}M5.25 8.25l2 2 3.5-4.25`,
  info: `${RING}M8 7.5V11M8 5v.1`,
  warn: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  bad: `${RING}M8 4.75V8.5M8 11v.1`,
  lock: "M3.25 7.25h9.5v6.5h-9.5zM5.25 7V5a2.75 2.75 0 0 1 5.5 0v2",
  exit: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
  system: `${RING}v12.5M8 5h5.4M8 8h6M8 11h5.4`,
  light: "M8 5.25a2.75 2.75 0 1 0 0 5.5a2.75 2.75 0 1 0 0-5.5M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7",
  dark: "M13.5 9.75A6 6 0 1 1 6.25 2.5a5.5 5.5 0 0 0 7.25 7.25z",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) => h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: PATHS[name] }));
