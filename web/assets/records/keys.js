// This module is a compacted topic's Keys tab, which looks up one key and shows its latest record.

import { errorCodeOf, request } from "../api/client.js";
import { parseRecord } from "../api/records.js";
import { keyPath } from "../api/resources.js";
import { missingGrant } from "../api/session.js";
import { percentEncodeBase64 } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { singleValueCache } from "../lib/lifetime.js";
import { link, linkWith, navigate, param } from "../lib/route.js";
import { loadOnce } from "../lib/watch.js";
import { bindField, button, select } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { card } from "../ui/parts.js";
import { emptyPlaceholder, errorNotice, loading } from "../ui/states.js";
import { recordContentView } from "./detail.js";
import { KEY_KINDS, produced } from "./produce.js";

/** @typedef {import("../api/types.js").Topic} Topic */

/**
 * Returns a key as it is written in a URL.
 * @param {string} key
 * @param {string} kind one of KEY_KINDS
 */
function escapedKey(key, kind) {
  if (kind !== "base64") return kind === "empty" ? "" : encodeURIComponent(key);
  try {
    return percentEncodeBase64(key);
  } catch {
    throw new Error("the key is not base64");
  }
}

/**
 * @param {string} path
 * @param {() => void} deleted
 */
function openDeleteKeyDialog(path, deleted) {
  openDialog(() => ({
    title: "Delete this key?",
    confirm: "Delete",
    danger: true,
    body: () => h("p", "A tombstone is stored, and compaction then removes the key's values permanently."),
    async submit() {
      await request("DELETE", path);
      deleted();
      return "Deleted the key";
    },
  }));
}

/**
 * Looks a key up, and returns the view of the result.
 * @param {Topic} topic
 * @param {string} path
 * @param {() => void} again repeats the lookup
 * @param {AbortSignal} signal
 */
async function lookUp(topic, path, again, signal) {
  let record;
  try {
    record = parseRecord((await request("GET", path, { signal })).trimEnd());
  } catch (error) {
    if (errorCodeOf(error) !== "key_not_found") throw error;
    return () => h("section.card", emptyPlaceholder("search", "This key has no value", "It was never written, or it was deleted."));
  }
  const { id, offset, partition } = record;
  const content = recordContentView(topic, record, path);
  return () =>
    card("Latest record",
      [
        h("a", { href: link(["topics", topic.name, "records"], { from: "offset", at: offset, partition, open: id }) },
          `Offset ${offset} in partition ${partition}`),
        button("Delete key", () => openDeleteKeyDialog(path, again),
          { icon: "trash", kind: "danger", disabledReason: missingGrant("write", topic.name) }),
      ],
      content());
}

/**
 * @param {Record<"key" | "kind", string>} draft
 * @param {() => void} again repeats the lookup
 */
function lookupForm(draft, again) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const after = linkWith({ key: draft.kind === "empty" ? "" : draft.key, kind: draft.kind === "text" ? "" : draft.kind });
    if (after === linkWith({})) again();
    else navigate(after);
  };
  return () =>
    h("form.toolbar", { role: "search", onsubmit },
      h("div.filter",
        select({ ...bindField(draft, "kind"), "aria-label": "Key as" }, KEY_KINDS),
        h("input.mono", { ...bindField(draft, "key"), type: "search", "aria-label": "Key", placeholder: "Key", disabled: draft.kind === "empty" }),
        h("button", { type: "submit" }, "Look up")));
}

/** @param {AbortSignal} signal */
export function keysTab(signal) {
  const [forms, results] = [singleValueCache(signal), singleValueCache(signal)];
  let lookups = 0;
  const again = () => void lookups++;
  produced.addEventListener("record", again, { signal });

  return (/** @type {Topic} */ topic) => {
    const [key, kind] = [param("key"), param("kind") || "text"];
    const form = forms(`${kind} ${key}`, () => lookupForm({ key, kind }, again));
    if (key === "" && kind !== "empty") {
      return [form(), h("section.card", emptyPlaceholder("search", "Look up a key", "Its latest record appears here."))];
    }
    const { value, error } = results(`${topic.id} ${lookups} ${kind} ${key}`,
      (lifetime) => loadOnce(async () => lookUp(topic, keyPath(topic.name, escapedKey(key, kind)), again, lifetime)));
    return [form(), error ? errorNotice(error) : value ? value() : loading()];
  };
}
