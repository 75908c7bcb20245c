// This module shows toasts, which are short confirmations that disappear after a few seconds.

import { h, redraw } from "../lib/dom.js";

let message = "";
let timer = 0;

/** @param {string} text */
export function toast(text) {
  message = text;
  clearTimeout(timer);
  if (text) timer = setTimeout(() => toast(""), 4000);
  redraw();
}

/**
 * Renders the current toast. An open dialog includes this view, because a modal dialog hides the rest of the page from
 * screen readers.
 */
export const toastView = () => h("div.toasts", { role: "status" }, message && h("div.toast", message));
