// This module is the part of a queue's form that edits its push settings.

import { h } from "../lib/dom.js";
import { parseDuration, parseWholeNumber } from "../lib/units.js";
import { bindField, field, select } from "../ui/controls.js";
import { parseChangedSettings, settingFields, settingsForm } from "../ui/settings.js";
import { notice } from "../ui/states.js";

/** @typedef {import("../api/types.js").Push} Push */
/** @typedef {import("../ui/settings.js").Setting<Push>} Setting */

/** The broker shows this in place of a password or a header's value, and keeps the stored text if it is sent back. */
export const REDACTED = "REDACTED";

/** @type {import("../ui/controls.js").Choices} */
const RECEIVERS = [["workers", "Workers, which ask for records"], ["url", "A URL, to which the broker posts records"]];
/** @type {import("../ui/controls.js").Choices} */
const BODIES = [["record", "The whole record"], ["value", "Its value alone"]];

/** @param {string} text */
function parseRate(text) {
  if (!/^\d{1,9}(\.\d+)?$/.test(text)) throw new Error(`"${text}" is not a number such as 50 or 0.5`);
  return Number(text);
}

/**
 * Parses lines of the form "Name: value". Its errors never quote a line, which may hold a secret.
 * @param {string} text
 */
function parseHeaders(text) {
  const names = new Set();
  return Object.fromEntries(text.split("\n").flatMap((line, i) => {
    if (!line.trim()) return [];
    const [, name, value] = /^([^\s:=]+):(.*)$/s.exec(line.trim()) ?? [];
    if (!name) throw new Error(`line ${i + 1} is not of the form "Name: value"`);
    if (names.has(name.toLowerCase())) throw new Error(`line ${i + 1} has the same name as an earlier header`);
    names.add(name.toLowerCase());
    return [[name, value.trim()]];
  }));
}

/** @type {Setting} */
const ENDPOINT = { name: "url", label: "URL", hint: "The brokers' --push-allow must cover it", parse: String, text: (p) => p.url };
/** @type {Setting} */
const SECRET = { name: "secret", label: "Secret", hint: "whsec_ and base64; signs each request", parse: String, text: () => "" };
/** @type {Setting} */
const BODY = { name: "body", label: "Body", hint: "What each request carries", parse: String, text: (p) => p.body };

/** @type {Setting[]} */
const REQUEST_SETTINGS = [
  { name: "timeout", label: "Timeout", hint: "How long the endpoint has to answer", parse: parseDuration, text: (p) => p.timeout },
  { name: "concurrency", label: "Concurrency", hint: "Most requests at once", parse: parseWholeNumber, text: (p) => String(p.concurrency) },
  { name: "rate", label: "Rate", hint: "Most requests a second; 0 is no limit", parse: parseRate, text: (p) => String(p.rate) },
  {
    name: "headers",
    label: "Headers",
    hint: `"Name: value" on each line. A stored value shows as ${REDACTED}`,
    parse: parseHeaders,
    text: (p) => Object.entries(p.headers ?? {}).map(([name, value]) => `${name}: ${value}`).join("\n"),
    expression: true,
  },
];

/** These are the settings that a queue's Settings tab lists. */
export const SHOWN_PUSH_SETTINGS = [ENDPOINT, BODY, ...REQUEST_SETTINGS];
const ALL_SETTINGS = [SECRET, ...SHOWN_PUSH_SETTINGS];

/**
 * Returns the state of the push fields in one dialog.
 * @param {Push} [stored] the queue's settings, if it pushes now
 */
export function pushEditor(stored) {
  const before = { ...settingsForm(ALL_SETTINGS, stored), receiver: stored ? "url" : "workers", body: stored?.body ?? "record" };
  /** @type {import("../ui/settings.js").Form} */
  const form = { ...before };
  const pushes = () => form.receiver === "url";

  /**
   * @param {Setting} setting
   * @param {import("../lib/dom.js").Props} props
   */
  const input = ({ name, label, hint }, props) => field(label, h("input", { ...bindField(form, name), ...props }), hint);

  return {
    pushes,
    changed: () => (pushes() ? Object.entries(before).some(([name, text]) => form[name].trim() !== text) : Boolean(stored)),

    /**
     * Returns the value for the field "push" of a request, or undefined to leave it out. It has only what the user
     * changed, so the broker keeps the secrets that this page never saw.
     * @returns {Partial<Push> | undefined}
     */
    value() {
      if (!pushes()) return stored && {};
      if (!form.url.trim()) throw new Error("give the URL to push to");
      const changes = parseChangedSettings(ALL_SETTINGS, form, before);
      return Object.keys(changes).length > 0 ? changes : undefined; // An empty object would turn push off.
    },

    view: () => [
      field("Deliver to", select(bindField(form, "receiver"), RECEIVERS)),
      pushes() && settingFields(REQUEST_SETTINGS, form, stored ? "unchanged" : "default", [
        input(ENDPOINT, { type: "url", required: true, placeholder: "https://example.com/hooks" }),
        input(SECRET, { placeholder: stored ? "unchanged" : "made by the broker" }),
        field(BODY.label, select(bindField(form, BODY.name), BODIES), BODY.hint),
      ]),
      stored && !pushes() && notice("warn", "The queue will forget its URL, secret and headers, and its records will wait for workers."),
    ],
  };
}

/** @param {string} text */
function withoutPassword(text) {
  try {
    const url = new URL(text);
    return url.password ? Object.assign(url, { password: REDACTED }).href : text;
  } catch {
    throw new Error("the URL is not valid"); // Any part of it might be the password.
  }
}

/**
 * Returns push settings with REDACTED in place of the secret, the URL's password and each header's value.
 * @param {Partial<Push>} push
 * @returns {Partial<Push>}
 */
export const withoutSecrets = ({ url, secret, headers, ...others }) => ({
  url: url && withoutPassword(url),
  secret: secret && REDACTED,
  headers: headers && Object.fromEntries(Object.keys(headers).map((name) => [name, REDACTED])),
  ...others,
});
