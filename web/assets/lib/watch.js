// This module loads data for screens, either once or repeatedly while the screen is open and the browser tab is
// visible.

import { redraw } from "./dom.js";
import { childController, sleep, untilTabVisible } from "./lifetime.js";

/**
 * @template T
 * @typedef {{value?: T, error?: Error}} Loaded The last value that loaded, and the error if the latest attempt failed.
 */

const changes = new EventTarget();

/** Makes every active `watch` reload immediately. Call it after changing something in the cluster. */
export const refresh = () => changes.dispatchEvent(new Event("change"));

/** @param {unknown} thrown */
export const asError = (thrown) => (thrown instanceof Error ? thrown : new Error(String(thrown)));

/**
 * Calls `load` repeatedly until the signal is aborted, and returns an object that holds the latest result. Loads
 * never overlap. The wait between them is `everyMs`, or up to 15 s after a slow load, to reduce the load on a busy
 * cluster.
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
      const rest = childController(signal);
      changes.addEventListener("change", () => rest.abort(), { signal: rest.signal });
      const began = performance.now();
      await loadInto(loaded, load);
      await sleep(Math.max(everyMs, Math.min(3 * (performance.now() - began), 15_000)), rest.signal);
      rest.abort();
      await untilTabVisible();
    }
  })();
  return loaded;
}

/**
 * Calls `load` once, and returns an object that receives its value or its error.
 * @template T
 * @param {() => Promise<T>} load
 */
export function loadOnce(load) {
  /** @type {Loaded<T>} */
  const loaded = {};
  loadInto(loaded, load);
  return loaded;
}

/**
 * @template T
 * @param {Loaded<T>} loaded
 * @param {() => Promise<T>} load
 */
async function loadInto(loaded, load) {
  try {
    loaded.value = await load();
    loaded.error = undefined;
  } catch (thrown) {
    loaded.error = asError(thrown);
  }
  redraw();
}
