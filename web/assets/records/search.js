// Finds a page of records across partitions: merged by time, each partition's in the order of its offsets.
// The partitions' ends are taken once, so that paging neither skips nor repeats a record while more arrive.

import { fetchRecords } from "../api/records.js";
import { listPartitions } from "../api/resources.js";
import { redraw } from "../lib/dom.js";
import { ranges } from "../lib/format.js";
import { childOf, inTurns } from "../lib/lifetime.js";
import { asError } from "../lib/watch.js";
import { readBack, readOn } from "./lane.js";

/** @typedef {import("./lane.js").Lane} Lane */

/** A page ends early once it holds this much. */
export const MAX_LIST_BYTES = 16 << 20;

export class Search {
  /** @type {import("../api/records.js").StoredRecord[]} */
  records = [];
  /**
   * The lanes of each page up to this one.
   * @type {Lane[][]}
   */
  pages = [];
  /**
   * What the search had to leave out.
   * @type {Set<string>}
   */
  notes = new Set();
  /** @type {Error | undefined} */
  error;
  /** @type {"running" | "stopped" | "done"} */
  state = "running";
  /**
   * How many of each lane's records are on the page.
   * @type {Map<Lane, number>}
   */
  #taken = new Map();
  #full = false;
  #run = new AbortController();

  /**
   * @param {import("./query.js").RecordQuery} query
   * @param {AbortSignal} signal
   */
  constructor(query, signal) {
    this.query = query;
    this.signal = signal;
    this.backwards = query.from === "newest";
    this.resume();
  }

  get lanes() {
    return this.pages.at(-1) ?? [];
  }

  get progress() {
    const total = (/** @type {(lane: Lane) => number} */ figure) => this.lanes.reduce((before, lane) => before + Math.abs(figure(lane)), 0);
    return {
      searched: total((lane) => lane.position - lane.origin),
      of: total((lane) => lane.bound - lane.origin),
      filterErrors: total((lane) => lane.filterErrors),
    };
  }

  get hasNext() {
    return this.state === "done" && this.lanes.some((lane) => this.#leftover(lane) || lane.position !== lane.bound);
  }

  stop() {
    this.#run.abort();
    this.state = "stopped";
  }

  next() {
    this.pages.push(this.lanes.map((lane) => {
      const leftover = this.#leftover(lane);
      return restart(lane, leftover ? leftover.offset + Number(this.backwards) : lane.position);
    }));
    this.resume();
  }

  previous() {
    const [lanes] = this.pages.splice(-2);
    this.pages.push(lanes.map((lane) => restart(lane, lane.origin)));
    this.resume();
  }

  async resume() {
    this.#run.abort();
    const run = (this.#run = childOf(this.signal));
    const reading = { query: this.query, signal: run.signal, note: (/** @type {string} */ text) => void this.notes.add(text) };
    this.state = "running";
    this.error = undefined;
    try {
      if (this.pages.length === 0) this.pages.push(await this.#firstLanes(run.signal));
      for (let needy = this.#merge(); needy.length > 0; needy = this.#merge()) {
        await inTurns(needy, async (lane) => {
          await (this.backwards ? readBack : readOn)(lane, reading);
          if (this.query.filter && lane.fruitful) this.#merge();
          redraw();
        });
      }
      this.state = "done";
    } catch (thrown) {
      if (run.signal.aborted) return;
      this.error = asError(thrown);
      this.stop();
    }
    run.abort();
    redraw();
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<Lane[]>}
   */
  async #firstLanes(signal) {
    const { topic, partition, from, at, filter, size } = this.query;
    const chosen = (await listPartitions(topic, signal)).filter((p) => partition === null || p.partition === partition);
    if (chosen.length === 0) throw new Error(`the topic has no partition ${partition}`);
    const readable = chosen.filter((p) => p.end_offset !== null);
    const offline = chosen.filter((p) => p.end_offset === null).map((p) => p.partition);
    if (offline.length > 0) this.notes.add(`these partitions have no leader just now, and are left out: ${ranges(offline)}`);
    // Lanes add to the filter, so it is compiled alone first: an error then points into what was typed.
    if (filter && readable.length > 0) await fetchRecords(topic, readable[0].partition, { offset: "latest", limit: 1, filter }, signal);
    const want = Math.min(size, Math.ceil((2 * size) / readable.length)) + 1;
    return readable.map((p) => {
      const [start, end] = [Number(p.start_offset), Number(p.end_offset)];
      const origin = this.backwards ? end : from === "offset" ? Math.min(Math.max(at, start), end) : start;
      return restart({ partition: p.partition, bound: this.backwards ? start : end, want }, origin);
    });
  }

  /**
   * The lane's first record that is not on the page.
   * @param {Lane} lane
   */
  #leftover(lane) {
    return lane.found.at(this.#taken.get(lane) ?? 0);
  }

  /** Fills the page from what has been found, and returns the lanes whose next records might belong on it. */
  #merge() {
    const sign = this.backwards ? -1 : 1;
    this.records = [];
    this.#taken = new Map();
    this.#full = false;
    for (let weight = 0; !this.#full; this.#full = this.records.length >= this.query.size || weight >= MAX_LIST_BYTES) {
      let best;
      for (const lane of this.lanes) {
        const record = this.#leftover(lane);
        if (record && (!best || sign * record.timestamp < sign * best.record.timestamp)) best = { lane, record };
      }
      if (!best) break;
      this.records.push(best.record);
      this.#taken.set(best.lane, (this.#taken.get(best.lane) ?? 0) + 1);
      weight += best.record.text.length;
    }
    // Once the page is full, a partition in which the filter finds nothing is not searched to its end.
    return this.lanes.filter((lane) => lane.position !== lane.bound && !this.#leftover(lane) && (!this.#full || lane.fruitful));
  }
}

/**
 * @param {Pick<Lane, "partition" | "bound" | "want">} lane
 * @param {number} origin
 * @returns {Lane}
 */
const restart = ({ partition, bound, want }, origin) =>
  ({ partition, bound, want, origin, position: origin, span: want, found: [], fruitful: true, filterErrors: 0 });
