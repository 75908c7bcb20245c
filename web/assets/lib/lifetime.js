// This module has helpers for asynchronous work that is cancelled through an AbortSignal.

/**
 * Returns an AbortController that is aborted automatically when the parent signal is.
 * @param {AbortSignal} [parent]
 */
export function childController(parent) {
  const child = new AbortController();
  if (parent?.aborted) child.abort();
  parent?.addEventListener("abort", () => child.abort(), { signal: child.signal });
  return child;
}

/**
 * Returns a function `(key, make)` that caches a single value. While the key stays the same, the function returns the
 * cached value. When the key changes, it aborts the signal that it gave to the previous `make`, and calls `make` for
 * a new value.
 * @param {AbortSignal} [parent]
 */
export function singleValueCache(parent) {
  /** @type {{key: string, lifetime: AbortController, value: any} | undefined} */
  let held;
  /**
   * @template T
   * @param {string} key
   * @param {(signal: AbortSignal) => T} make
   * @returns {T}
   */
  return (key, make) => {
    if (held?.key !== key) {
      held?.lifetime.abort();
      const lifetime = childController(parent);
      held = { key, lifetime, value: make(lifetime.signal) };
    }
    return held.value;
  };
}

/**
 * Resolves after `ms` milliseconds, or as soon as the signal is aborted.
 * @param {number} ms
 * @param {AbortSignal} signal
 */
export async function sleep(ms, signal) {
  if (signal.aborted) return;
  const wakeUp = childController(signal);
  const timer = setTimeout(() => wakeUp.abort(), ms);
  await new Promise((resolve) => wakeUp.signal.addEventListener("abort", resolve));
  clearTimeout(timer);
}

/** Resolves once the browser tab is visible. */
export async function untilTabVisible() {
  while (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/**
 * Calls `work` for each item, at most three at a time. Browsers allow six connections to a host, so this leaves three
 * for other requests.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => Promise<void>} work
 */
export async function forEachLimited(items, work) {
  const queue = items.values();
  const worker = async () => {
    for (const item of queue) await work(item);
  };
  await Promise.all([worker(), worker(), worker()]);
}
