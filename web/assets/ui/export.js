// Hands text to the user: on the clipboard, or as a file.

import { h } from "../lib/dom.js";
import { button } from "./controls.js";
import { toast } from "./toast.js";

/**
 * @param {string} text
 * @param {string} what names it in the confirmation
 */
export async function copy(text, what) {
  try {
    if (isSecureContext) await navigator.clipboard.writeText(text);
    else copyByEvent(text);
    toast(`Copied ${what}`);
  } catch {
    toast("The browser did not allow copying");
  }
}

/**
 * A page served by plain HTTP from another machine has no navigator.clipboard.
 * @param {string} text
 */
function copyByEvent(text) {
  const fill = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!copied) throw new Error("copying was refused");
}

/**
 * @param {string} name
 * @param {string[]} lines
 */
export function downloadLines(name, lines) {
  const href = URL.createObjectURL(new Blob(lines.flatMap((line) => [line, "\n"]), { type: "application/x-ndjson" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * A shell command with a button that copies it.
 * @param {string} text
 */
export const command = (text) =>
  h("div.command", h("code", text),
    button("Copy command", () => copy(text, "the command"), { icon: "copy", kind: "quiet", iconOnly: true }));
