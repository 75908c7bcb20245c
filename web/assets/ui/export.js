// This module copies text to the clipboard, or saves it as a downloaded file.

import { h } from "../lib/dom.js";
import { button } from "./controls.js";
import { toast } from "./toast.js";

/**
 * @param {string} text
 * @param {string} what describes the text in the confirmation, as in "Copied the record"
 */
export async function copy(text, what) {
  try {
    if (isSecureContext) await navigator.clipboard.writeText(text);
    else copyWithExecCommand(text);
    toast(`Copied ${what}`);
  } catch {
    toast("The browser did not allow copying");
  }
}

/**
 * Copies text with execCommand. This fallback is needed because a page served over plain HTTP from another machine
 * has no navigator.clipboard.
 * @param {string} text
 */
function copyWithExecCommand(text) {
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
 * Renders a shell command, or other code, with a button that copies it.
 * @param {string} text
 * @param {string} what names the text in the button and in the confirmation
 */
export const copyableCommand = (text, what = "command") =>
  h("div.command", h("code", text),
    button(`Copy ${what}`, () => copy(text, `the ${what}`), { icon: "copy", kind: "quiet", iconOnly: true }));
