// This module follows a topic and keeps its newest records. It polls at a limited rate however fast records arrive, so
// a tail that falls behind skips ahead to the end of the topic.
//
// No poll waits at the broker. All tabs of a browser share six HTTP/1.1 connections to a host, so six tails with long
// polls or event streams would block every other request.

import { ApiError } from "../api/client.js";
import { fetchRecords, textLengthOf } from "../api/records.js";
import { redraw } from "../lib/dom.js";
import { childController, sleep, untilTabVisible } from "../lib/lifetime.js";
import { asError } from "../lib/watch.js";
import { MAX_LIST_BYTES } from "./search.js";

/** @typedef {import("../api/records.js").StoredRecord} StoredRecord */

export const TAIL_RECORDS = 100;
const POLL_MS = 250;
const IDLE_POLL_MS = 1000;
const RETRY_MS = 2000;
const POLL_LIMITS = { limit: 10_000, max_bytes: 4 << 20 };

export class Tail {
  /**
   * The records to show, newest first.
   * @type {StoredRecord[]}
   */
  records = [];
  /** @type {Set<string>} */
  notes = new Set();
  /** @type {Error | undefined} */
  error;
  /** @type {"running" | "stopped"} */
  state = "running";
  received = 0;
  filterErrors = 0;
  jumped = false;
  /**
   * The cursor or offset at which the next poll starts. If it is undefined, the next poll starts shortly before the
   * end.
   * @type {import("../lib/route.js").Query | undefined}
   */
  #next;
  #run = new AbortController();

  /**
   * @param {import("./query.js").RecordQuery} query
   * @param {number} partitions
   * @param {AbortSignal} signal
   */
  constructor(query, partitions, signal) {
    this.query = query;
    this.signal = signal;
    this.nearEnd = { offset: -Math.ceil(TAIL_RECORDS / 2 / (query.partition === null ? partitions : 1)) };
    this.resume();
  }

  stop() {
    this.#run.abort();
    this.state = "stopped";
  }

  async resume() {
    const { signal } = (this.#run = childController(this.signal));
    this.state = "running";
    while (!signal.aborted) {
      const began = performance.now();
      const place = JSON.stringify(this.#next);
      try {
        await this.#poll(signal);
        this.error = undefined;
      } catch (thrown) {
        if (!signal.aborted) this.#fail(asError(thrown));
      }
      redraw();
      const interval = JSON.stringify(this.#next) === place ? IDLE_POLL_MS : POLL_MS;
      await sleep(this.error ? RETRY_MS : interval - (performance.now() - began), signal);
      await untilTabVisible();
    }
  }

  /** @param {Error} error */
  #fail(error) {
    this.error = error;
    if (error instanceof ApiError && error.detail.retryable) return;
    this.#next = undefined;
    this.stop();
  }

  /** @param {AbortSignal} signal */
  async #poll(signal) {
    const { topic, partition, filter } = this.query;
    const place = this.#next;
    const options = { ...(place ?? this.nearEnd), ...POLL_LIMITS, filter };
    const reply = await fetchRecords(topic, partition, options, signal);
    this.received += reply.records.length;
    this.filterErrors += reply.filter_errors ?? 0;
    this.notes = new Set([
      ...(reply.errors ?? []).map((e) => `partition ${e.partition}: ${e.message}`),
      ...(reply.skipped ?? []).map((s) =>
        `retention removed offsets ${s.from} to ${s.to - 1} of partition ${s.partition} before they were read`),
    ]);
    this.records = mergeNewestRecords(place ? this.records : [], reply.records);
    this.#next = partition === null ? { cursor: reply.next_cursor } : { offset: reply.next_offset };
    if (place && hasFallenBehind(reply.records)) {
      this.#next = undefined;
      this.jumped = true;
    }
  }
}

/**
 * @param {StoredRecord[]} listed
 * @param {StoredRecord[]} arrived
 */
function mergeNewestRecords(listed, arrived) {
  const fresh = [...arrived].sort((a, b) => a.timestamp - b.timestamp).reverse();
  const newest = [...fresh, ...listed].slice(0, TAIL_RECORDS);
  while (newest.length > 1 && textLengthOf(newest) > MAX_LIST_BYTES) newest.pop();
  return newest;
}

/**
 * Reports whether a reply reached the poll's record or byte limit with more records than the list can show, which
 * means that the tail has fallen behind.
 * @param {StoredRecord[]} records
 */
const hasFallenBehind = (records) =>
  records.length === POLL_LIMITS.limit || (records.length > TAIL_RECORDS && textLengthOf(records) > 0.9 * POLL_LIMITS.max_bytes);
