// Tells briefly that something was done.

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

/** A modal dialog hides the rest of the page from screen readers, so it has a place for toasts of its own. */
export const toastView = () => h("div.toasts", { role: "status" }, message && h("div.toast", message));
