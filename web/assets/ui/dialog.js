// This module shows one modal dialog at a time. If the dialog's action fails, the dialog stays open and shows the
// error.

import { h, redraw } from "../lib/dom.js";
import { asError, refresh } from "../lib/watch.js";
import { bindField, button, field } from "./controls.js";
import { errorNotice } from "./states.js";
import { toast, toastView } from "./toast.js";

/**
 * @typedef {object} Dialog
 * @property {string} title
 * @property {import("../lib/dom.js").View} body
 * @property {string} confirm the label of the button that submits
 * @property {() => Promise<string>} submit performs the action, and returns the message to show on success
 * @property {() => boolean} [ready] whether it can be submitted
 * @property {[label: string, action: () => unknown]} [aside] a second action, which leaves the dialog open
 * @property {string} [dismiss] the label of the button that closes it, or "" for no such button
 * @property {boolean} [danger]
 */

/** @typedef {{dialog: Dialog, key: number, lifetime: AbortController, busy: boolean, error?: Error, element?: HTMLDialogElement}} Opened */

/** @type {Opened | undefined} */
let opened;
let openings = 0;

/** @param {(signal: AbortSignal) => Dialog} make builds the dialog; its signal is aborted when the dialog closes */
export function openDialog(make) {
  closeDialog();
  const lifetime = new AbortController();
  opened = { dialog: make(lifetime.signal), key: openings++, lifetime, busy: false };
}

export function closeDialog() {
  opened?.lifetime.abort();
  opened?.element?.close(); // this returns the focus to where it was before the dialog opened
  opened = undefined;
  redraw();
}

/**
 * @param {Opened} o
 * @param {() => unknown} action
 */
async function runDialogAction(o, action) {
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

/**
 * Performs an action that needs no dialog, and shows its outcome in a toast.
 * @param {string} label
 * @param {Dialog["submit"]} action
 */
export async function runWithToast(label, action) {
  toast(await action().catch((thrown) => `${label} failed: ${asError(thrown).message}`));
  refresh();
}

/**
 * Opens a dialog that calls `remove` once the user has typed the name of the thing to delete.
 * @param {string} kind what the thing is, such as "topic"
 * @param {string} name
 * @param {string} consequence
 * @param {() => Promise<void>} remove
 */
export function confirmDeletion(kind, name, consequence, remove) {
  const form = { confirmation: "" };
  openDialog(() => ({
    title: `Delete ${name}?`,
    confirm: "Delete",
    danger: true,
    ready: () => form.confirmation.trim() === name,
    body: () => [h("p", consequence), field(`Type the ${kind}'s name to confirm`, h("input", bindField(form, "confirmation")))],
    submit: () => remove().then(() => `Deleted ${name}`),
  }));
}

/** Renders the open dialog, if there is one, and the current toast. */
export function overlayView() {
  const o = opened;
  if (!o) return toastView();
  const { title, body, confirm, ready, aside, dismiss = "Cancel", danger } = o.dialog;
  const content = body();
  const blocked = () => o.busy || ready?.() === false;
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    if (!blocked()) runDialogAction(o, () => submit(o));
  };
  const mounted = (/** @type {HTMLDialogElement} */ element) => {
    (o.element = element).showModal();
    // If the body is long enough to scroll, the browser focuses the body itself instead of its first field.
    const focused = document.activeElement;
    if (focused?.matches(".dialog-body")) /** @type {HTMLElement | null} */ (focused.querySelector("input, select, textarea"))?.focus();
  };
  return h("dialog", { key: o.key, "aria-label": title, mounted, onclose: () => o === opened && closeDialog() },
    h("form", { onsubmit },
      h("h2", title),
      h("div.dialog-body", content),
      o.error && errorNotice(o.error),
      h("footer",
        aside && h("span.aside", button(aside[0], () => runDialogAction(o, aside[1]), { icon: "terminal", kind: "quiet" })),
        dismiss && button(dismiss, closeDialog),
        h("button", { type: "submit", class: danger ? "destructive" : "primary", "aria-disabled": blocked(), "aria-busy": o.busy },
          confirm))),
    toastView());
}
