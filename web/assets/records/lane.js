// Reads one partition for a search, in either direction. The API reads forwards only, so going back means reading
// a window that ends where the last one began.

import { ApiError } from "../api/client.js";
import { fetchRecords, weightOf } from "../api/records.js";

/** @typedef {import("../api/records.js").StoredRecord} StoredRecord */

/**
 * A read changes a lane only once it is complete, so a search can stop and go on at any time.
 * @typedef {object} Lane
 * @property {number} partition
 * @property {number} origin where this page's search began
 * @property {number} position how far it has come
 * @property {number} bound where it ends: the partition's end or, going back, its start
 * @property {StoredRecord[]} found in the order of the search
 * @property {number} want how many records the next read is after
 * @property {number} span how many offsets the next window covers
 * @property {boolean} fruitful whether the last read found anything
 * @property {number} filterErrors
 */

/** @typedef {{query: import("./query.js").RecordQuery, signal: AbortSignal, note: (text: string) => void}} Reading */

const MAX_READ_BYTES = 2 << 20;
const MAX_SPAN = 200_000;

/**
 * One fetch of the offsets from `from` up to `to`, which passes over what is gone or damaged.
 * @param {Lane} lane
 * @param {number} from
 * @param {number} to
 * @param {Reading} reading
 */
async function fetchRange({ partition, want }, from, to, { query, signal, note }) {
  // Matching whatever lies past the range ends the broker's search there.
  const filter = query.filter && `offset >= ${to} || (${query.filter}\n)`;
  const options = {
    offset: from,
    limit: Math.min(want + 1, to - from),
    max_bytes: MAX_READ_BYTES,
    filter,
    since: query.from === "time" ? query.at : null,
  };
  try {
    const reply = await fetchRecords(query.topic, partition, options, signal);
    if (reply.next_offset <= from) throw new Error(`partition ${partition} is changing its leader; try again`);
    return { records: reply.records.filter((r) => r.offset < to), next: Math.min(reply.next_offset, to), errors: reply.filter_errors ?? 0 };
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    const { code, start_offset, end_offset } = error.detail;
    const next = code === "corrupt_record" ? end_offset : start_offset;
    if (next === undefined || next <= from) throw error;
    note(code === "corrupt_record" ? error.message : `retention has removed records of partition ${partition} during the search`);
    return { records: [], next: Math.min(next, to), errors: 0 };
  }
}

/**
 * @param {Lane} lane
 * @param {StoredRecord[]} records
 * @param {number} position
 * @param {number} errors
 * @param {Reading} reading
 */
function advance(lane, records, position, errors, { query }) {
  lane.found.push(...records);
  lane.position = position;
  lane.fruitful = records.length > 0;
  lane.filterErrors += errors;
  lane.want = Math.min(2 * lane.want, query.size + 1);
}

/**
 * @param {Lane} lane
 * @param {Reading} reading
 */
export async function readOn(lane, reading) {
  const { records, next, errors } = await fetchRange(lane, lane.position, lane.bound, reading);
  advance(lane, records, next, errors, reading);
}

/**
 * @param {Lane} lane
 * @param {Reading} reading
 */
export async function readBack(lane, reading) {
  const to = lane.position;
  let window = windowFrom(Math.max(lane.bound, to - lane.span));
  while (window.at < to) {
    const { records, next, errors } = await fetchRange(lane, window.at, to, reading);
    window.records.push(...records);
    window.errors += errors;
    window.at = next;
    // Only a window's newest records are wanted, so one that holds too much is narrowed.
    if (next < to && (window.records.length > lane.want || weightOf(window.records) > MAX_READ_BYTES)) {
      window = windowFrom(Math.floor((next + to) / 2));
    }
  }
  lane.span = Math.min((window.records.length > 0 ? 2 : 8) * (to - window.from), MAX_SPAN);
  advance(lane, window.records.reverse(), window.from, window.errors, reading);
}

/** @param {number} from */
const windowFrom = (from) => ({ from, at: from, errors: 0, records: /** @type {StoredRecord[]} */ ([]) });
