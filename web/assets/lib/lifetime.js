// Work belongs to an AbortSignal, and ends with it.

/**
 * A controller that is also aborted with the parent.
 * @param {AbortSignal} [parent]
 */
export function childOf(parent) {
  const child = new AbortController();
  if (parent?.aborted) child.abort();
  parent?.addEventListener("abort", () => child.abort(), { signal: child.signal });
  return child;
}

/**
 * Returns a place for one thing at a time. Asked for another key, it ends the thing that it has and makes the next.
 * @param {AbortSignal} [parent]
 */
export function slot(parent) {
  /** @type {{key: string, life: AbortController, thing: any} | undefined} */
  let held;
  /**
   * @template T
   * @param {string} key
   * @param {(signal: AbortSignal) => T} make
   * @returns {T}
   */
  return (key, make) => {
    if (held?.key !== key) {
      held?.life.abort();
      const life = childOf(parent);
      held = { key, life, thing: make(life.signal) };
    }
    return held.thing;
  };
}

/**
 * Resolves after the time, or as soon as the signal ends.
 * @param {number} ms
 * @param {AbortSignal} signal
 */
export async function sleep(ms, signal) {
  if (signal.aborted) return;
  const nap = childOf(signal);
  const timer = setTimeout(() => nap.abort(), ms);
  await new Promise((resolve) => nap.signal.addEventListener("abort", resolve));
  clearTimeout(timer);
}

/** Resolves once the tab is in view. */
export async function visible() {
  while (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/**
 * Works through the items three at a time, which leaves half of a browser's connections to a host free.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => Promise<void>} work
 */
export async function inTurns(items, work) {
  const queue = items.values();
  const worker = async () => {
    for (const item of queue) await work(item);
  };
  await Promise.all([worker(), worker(), worker()]);
}
