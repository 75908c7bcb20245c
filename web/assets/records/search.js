// This module searches partitions for one page of records at a time. Partitions are merged by timestamp, and each
// partition's records stay in offset order. The end offsets are read once, at the start of the search, so paging
// neither skips nor repeats a record while new records arrive.

import { fetchRecords } from "../api/records.js";
import { listPartitions } from "../api/resources.js";
import { redraw } from "../lib/dom.js";
import { rangesText } from "../lib/format.js";
import { childController, forEachLimited } from "../lib/lifetime.js";
import { asError } from "../lib/watch.js";
import { readBackward, readForward } from "./scan.js";

/** @typedef {import("./scan.js").PartitionScan} PartitionScan */

/** A page ends early, and a tail drops its oldest records, once the records' text reaches this size. */
export const MAX_LIST_BYTES = 16 << 20;

export class Search {
  /** @type {import("../api/records.js").StoredRecord[]} */
  records = [];
  /**
   * The partition scans of every page from the first to the current page.
   * @type {PartitionScan[][]}
   */
  pages = [];
  /**
   * Warnings about partitions and records that the search had to skip.
   * @type {Set<string>}
   */
  notes = new Set();
  /** @type {Error | undefined} */
  error;
  /** @type {"running" | "stopped" | "done"} */
  state = "running";
  /**
   * The number of records that each scan has contributed to the current page.
   * @type {Map<PartitionScan, number>}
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

  get scans() {
    return this.pages.at(-1) ?? [];
  }

  get progress() {
    const total = (/** @type {(scan: PartitionScan) => number} */ figure) =>
      this.scans.reduce((before, scan) => before + Math.abs(figure(scan)), 0);
    return {
      searched: total((scan) => scan.position - scan.origin),
      of: total((scan) => scan.bound - scan.origin),
      filterErrors: total((scan) => scan.filterErrors),
    };
  }

  get hasNext() {
    return this.state === "done" && this.scans.some((scan) => this.#nextUnlisted(scan) || scan.position !== scan.bound);
  }

  stop() {
    this.#run.abort();
    this.state = "stopped";
  }

  next() {
    this.pages.push(this.scans.map((scan) => {
      const leftover = this.#nextUnlisted(scan);
      return newScan(scan, leftover ? leftover.offset + Number(this.backwards) : scan.position);
    }));
    this.resume();
  }

  previous() {
    const [scans] = this.pages.splice(-2);
    this.pages.push(scans.map((scan) => newScan(scan, scan.origin)));
    this.resume();
  }

  async resume() {
    this.#run.abort();
    const run = (this.#run = childController(this.signal));
    const context = { query: this.query, signal: run.signal, warn: (/** @type {string} */ text) => void this.notes.add(text) };
    this.state = "running";
    this.error = undefined;
    try {
      if (this.pages.length === 0) this.pages.push(await this.#firstScans(run.signal));
      for (let toRead = this.#merge(); toRead.length > 0; toRead = this.#merge()) {
        await forEachLimited(toRead, async (scan) => {
          await (this.backwards ? readBackward : readForward)(scan, context);
          if (this.query.filter && scan.lastReadMatched) this.#merge();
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
   * @returns {Promise<PartitionScan[]>}
   */
  async #firstScans(signal) {
    const { topic, partition, from, at, filter, size } = this.query;
    const chosen = (await listPartitions(topic, signal)).filter((p) => partition === null || p.partition === partition);
    if (chosen.length === 0) throw new Error(`the topic has no partition ${partition}`);
    const readable = chosen.filter((p) => p.end_offset !== null);
    const offline = chosen.filter((p) => p.end_offset === null).map((p) => p.partition);
    if (offline.length > 0) this.notes.add(`these partitions have no leader just now, and are left out: ${rangesText(offline)}`);
    // Scans wrap the filter in a larger expression. Have the broker compile the filter by itself first, so that the
    // position in an error message refers to the text that the user typed.
    if (filter && readable.length > 0) await fetchRecords(topic, readable[0].partition, { offset: "latest", limit: 1, filter }, signal);
    const want = Math.min(size, Math.ceil((2 * size) / readable.length)) + 1;
    return readable.map((p) => {
      const [start, end] = [Number(p.start_offset), Number(p.end_offset)];
      const origin = this.backwards ? end : from === "offset" ? Math.min(Math.max(at, start), end) : start;
      return newScan({ partition: p.partition, bound: this.backwards ? start : end, want }, origin);
    });
  }

  /**
   * Returns the first record that the scan has found but that is not on the current page, if there is one.
   * @param {PartitionScan} scan
   */
  #nextUnlisted(scan) {
    return scan.found.at(this.#taken.get(scan) ?? 0);
  }

  /**
   * Rebuilds the page from the records found so far, and returns the scans that must read further because their next
   * records might belong on the page.
   */
  #merge() {
    const sign = this.backwards ? -1 : 1;
    this.records = [];
    this.#taken = new Map();
    this.#full = false;
    for (let size = 0; !this.#full; this.#full = this.records.length >= this.query.size || size >= MAX_LIST_BYTES) {
      let best;
      for (const scan of this.scans) {
        const record = this.#nextUnlisted(scan);
        if (record && (!best || sign * record.timestamp < sign * best.record.timestamp)) best = { scan, record };
      }
      if (!best) break;
      this.records.push(best.record);
      this.#taken.set(best.scan, (this.#taken.get(best.scan) ?? 0) + 1);
      size += best.record.text.length;
    }
    // Once the page is full, a scan whose filter matched nothing in the last read stops, instead of searching its
    // partition to the end. Without a filter, an empty read has only crossed a gap.
    const mayStop = this.#full && this.query.filter !== "";
    return this.scans.filter((scan) => scan.position !== scan.bound && !this.#nextUnlisted(scan) && (!mayStop || scan.lastReadMatched));
  }
}

/**
 * @param {Pick<PartitionScan, "partition" | "bound" | "want">} scan
 * @param {number} origin
 * @returns {PartitionScan}
 */
const newScan = ({ partition, bound, want }, origin) =>
  ({ partition, bound, want, origin, position: origin, span: want, found: [], lastReadMatched: true, filterErrors: 0 });
