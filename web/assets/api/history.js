// This module keeps the last two minutes of figures that the page has sampled, such as a group's lag or a queue's
// backlog, because the broker stores no such history.

/** @typedef {{time: number, value: number}} Point */
/** @typedef {(string | number)[]} Names */

export const HISTORY_MS = 120_000;

/** A History holds any number of series. Each is identified by a list of names, such as a topic and a group. */
export class History {
  /** @type {Map<string, {points: Point[], known: boolean}>} */
  #series = new Map();

  /**
   * Returns the points of a series, oldest first. It returns none while the latest value is unknown, so that an old
   * value is not mistaken for the current one.
   * @param {Names} names
   */
  points(...names) {
    const series = this.#series.get(names.join("/"));
    return series?.known ? series.points : [];
  }

  /**
   * Adds the current value of a series.
   * @param {number | null} value null if it is unknown
   * @param {Names} names
   */
  add(value, ...names) {
    const [key, time] = [names.join("/"), Date.now()];
    const points = this.#series.get(key)?.points.filter((point) => point.time > time - HISTORY_MS) ?? [];
    this.#series.set(key, { points: value === null ? points : [...points, { time, value }], known: value !== null });
  }

  /** Drops the series that have no recent point. */
  forgetOld() {
    for (const [key, { points }] of this.#series) if ((points.at(-1)?.time ?? 0) < Date.now() - HISTORY_MS) this.#series.delete(key);
  }
}

/**
 * Converts the points of a running total to its growth per second. Each rate is averaged over about three seconds. A
 * total that falls, as when a queue is created again, counts as no growth.
 * @param {Point[]} totals
 * @returns {Point[]}
 */
export const perSecond = (totals) =>
  totals.slice(1).map(({ time, value }, i) => {
    const earlier = totals.find((point, j) => j === i || point.time >= time - 3500) ?? totals[i];
    return { time, value: Math.max(0, (1000 * (value - earlier.value)) / Math.max(1, time - earlier.time)) };
  });
