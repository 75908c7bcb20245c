// One modal form at a time. It stays open, with the broker's message, if its action fails.

import { h, redraw } from "../lib/dom.js";
import { asError, refresh } from "../lib/watch.js";
import { button } from "./controls.js";
import { failure } from "./states.js";
import { toast, toastView } from "./toast.js";

/**
 * @typedef {object} Dialog
 * @property {string} title
 * @property {import("../lib/dom.js").View} body
 * @property {string} confirm the label of the button that submits
 * @property {() => Promise<string>} submit returns what to tell once it is done
 * @property {() => boolean} [ready] whether it can be submitted
 * @property {[label: string, action: () => unknown]} [aside] a second action, which leaves the dialog open
 * @property {string} [dismiss] the label of the button that closes it
 * @property {boolean} [danger]
 */

/** @typedef {{dialog: Dialog, key: number, life: AbortController, busy: boolean, error?: Error, element?: HTMLDialogElement}} Opened */

/** @type {Opened | undefined} */
let opened;
let openings = 0;

/** @param {(signal: AbortSignal) => Dialog} make is given a signal that ends with the dialog */
export function openDialog(make) {
  closeDialog();
  const life = new AbortController();
  opened = { dialog: make(life.signal), key: openings++, life, busy: false };
}

export function closeDialog() {
  opened?.life.abort();
  opened?.element?.close(); // which gives the focus back
  opened = undefined;
  redraw();
}

/**
 * @param {Opened} o
 * @param {() => unknown} action
 */
async function attempt(o, action) {
  o.busy = true;
  o.error = undefined;
  try {
    await action();
  } catch (thrown) {
    o.error = asError(thrown);
    if (o !== opened) toast(`${o.dialog.confirm} failed: ${o.error.message}`);
  }
  o.busy = false;
  redraw();
}

/** @param {Opened} o */
async function submit(o) {
  toast(await o.dialog.submit());
  if (o === opened) closeDialog();
  refresh();
}

/** The open dialog, and the toasts. */
export function overlayView() {
  const o = opened;
  if (!o) return toastView();
  const { title, body, confirm, ready, aside, dismiss = "Cancel", danger } = o.dialog;
  const content = body();
  const blocked = () => o.busy || ready?.() === false;
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    if (!blocked()) attempt(o, () => submit(o));
  };
  const mounted = (/** @type {HTMLDialogElement} */ element) => (o.element = element).showModal();
  return h("dialog", { key: o.key, "aria-label": title, mounted, onclose: () => o === opened && closeDialog() },
    h("form", { onsubmit },
      h("h2", title),
      h("div.dialog-body", content),
      o.error && failure(o.error),
      h("footer",
        aside && h("span.aside", button(aside[0], () => attempt(o, aside[1]), { icon: "terminal", kind: "quiet" })),
        button(dismiss, closeDialog),
        h("button", { type: "submit", class: danger ? "destructive" : "primary", "aria-disabled": blocked(), "aria-busy": o.busy },
          confirm))),
    toastView());
}
