// This module shows how a push queue's endpoint is doing, and has the dialogs that rotate and show its secret.

import { rotatePushSecret } from "../api/queues.js";
import { missingGrant } from "../api/session.js";
import { h } from "../lib/dom.js";
import { count, dateTime, relativeTime, UNKNOWN } from "../lib/format.js";
import { button } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { copyableCommand } from "../ui/export.js";
import { card, facts, status } from "../ui/parts.js";
import { settingFact } from "../ui/settings.js";
import { notice } from "../ui/states.js";

/** @typedef {import("../api/types.js").Queue} Queue */
/** @typedef {import("../api/types.js").PushStatus} PushStatus */

/**
 * Shows a secret that the broker has just made. The page forgets it when the dialog closes.
 * @param {string} secret
 * @param {() => void} [done] is called when the user chooses "Done"
 */
export function openSecretDialog(secret, done) {
  openDialog(() => ({
    title: "The new secret",
    confirm: "Done",
    dismiss: "",
    body: () => [
      h("p", "Give this secret to the endpoint, so that it can check the signature of each request."),
      copyableCommand(secret, "secret"),
      notice("warn", "Copy it now. It is not shown again."),
    ],
    async submit() {
      done?.();
      return "";
    },
  }));
}

/** @param {Queue} q */
function openRotateDialog(q) {
  openDialog(() => ({
    title: `Rotate the secret of ${q.queue}?`,
    confirm: "Rotate",
    body: () => h("p", "The broker makes a new secret and shows it once. For 24 hours, requests are signed with the present one too. ",
      "Give the endpoint the new secret within that time."),
    async submit() {
      openSecretDialog(await rotatePushSecret(q));
      return "";
    },
  }));
}

/** @param {Queue} q */
export const rotateSecretButton = (q) =>
  button("Rotate secret", () => openRotateDialog(q), { icon: "lock", disabledReason: missingGrant("admin", q.topic) });

/**
 * @param {Queue} q
 * @param {PushStatus} s
 */
function endpointStatus(q, { last_error_at: failed, last_success_at: succeeded }) {
  if (q.state === "backing_off") return status("bad", "Unavailable");
  if (failed !== null && failed > (succeeded ?? 0)) return status("warn", "The last request failed");
  return succeeded === null ? status("plain", "No request has ended yet") : status("good", "The last request succeeded");
}

/** @param {number | null} ms */
const latencyText = (ms) => (ms === null ? UNKNOWN : `${ms < 10 ? ms.toFixed(1) : count(ms)} ms`);

/**
 * Returns a row that says how long ago, or how far ahead, a time is.
 * @param {string} label
 * @param {number | null} ms
 * @param {string} [note] goes before the exact time
 */
const timeFact = (label, ms, note = "") =>
  settingFact(label, ms === null ? "none" : relativeTime(ms), ms === null ? "" : note + dateTime(ms).slice(0, -4));

/**
 * Returns the card for the queue's endpoint, if it pushes and is not offline.
 * @param {Queue} q
 */
export function endpointCard(q) {
  const { push, push_status: s } = q;
  if (!push || !s) return null;
  const [errorLabel, errorTime] = timeFact("Last error", s.last_error_at);
  return card("Endpoint", rotateSecretButton(q), facts([
    ["URL", h("code", push.url)],
    ["State", endpointStatus(q, s)],
    settingFact("Latency", latencyText(s.latency_ms), "The average of the latest replies"),
    settingFact("In flight", `${count(s.in_flight)} of ${count(push.concurrency)}`, "Requests that await their replies"),
    timeFact("Last success", s.last_success_at),
    [errorLabel, [errorTime, s.last_error !== null && h("pre.error", s.last_error)]],
    ...(s.previous_secret_expires === null ? [] : [timeFact("Previous secret ends", s.previous_secret_expires, "It stops signing at ")]),
  ]));
}
