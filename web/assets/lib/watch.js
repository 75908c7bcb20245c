// Keeps data fresh while its screen is open and the tab is in view.

import { redraw } from "./dom.js";
import { childOf, sleep, visible } from "./lifetime.js";

/**
 * @template T
 * @typedef {{value?: T, error?: Error}} Loaded The last value, and the error if the last try failed.
 */

const changes = new EventTarget();

/** Has every watch load again at once, as after a change. */
export const refresh = () => changes.dispatchEvent(new Event("change"));

/** @param {unknown} thrown */
export const asError = (thrown) => (thrown instanceof Error ? thrown : new Error(String(thrown)));

/**
 * Loads over and over, never twice at a time. Slow loads come less often, to spare a busy cluster.
 * @template T
 * @param {AbortSignal} signal
 * @param {number} everyMs
 * @param {() => Promise<T>} load
 */
export function watch(signal, everyMs, load) {
  /** @type {Loaded<T>} */
  const loaded = {};
  (async () => {
    while (!signal.aborted) {
      const rest = childOf(signal);
      changes.addEventListener("change", () => rest.abort(), { signal: rest.signal });
      const began = performance.now();
      await settle(loaded, load);
      await sleep(Math.max(everyMs, Math.min(3 * (performance.now() - began), 15_000)), rest.signal);
      rest.abort();
      await visible();
    }
  })();
  return loaded;
}

/**
 * Loads one time.
 * @template T
 * @param {() => Promise<T>} load
 */
export function once(load) {
  /** @type {Loaded<T>} */
  const loaded = {};
  settle(loaded, load);
  return loaded;
}

/**
 * @template T
 * @param {Loaded<T>} loaded
 * @param {() => Promise<T>} load
 */
async function settle(loaded, load) {
  try {
    loaded.value = await load();
    loaded.error = undefined;
  } catch (thrown) {
    loaded.error = asError(thrown);
  }
  redraw();
}
