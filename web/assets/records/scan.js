// This module scans one partition for a search, forwards or backwards. The API reads only forwards, so a backward scan
// reads a series of offset windows, each ending where the previous window began.

import { ApiError } from "../api/client.js";
import { fetchRecords, textLengthOf } from "../api/records.js";
import { timeParameter } from "../lib/units.js";

/** @typedef {import("../api/records.js").StoredRecord} StoredRecord */

/**
 * A PartitionScan is the progress of a search in one partition. It is updated only after a read completes, so a
 * search can be stopped and resumed at any time.
 * @typedef {object} PartitionScan
 * @property {number} partition
 * @property {number} origin the offset at which the scan for this page began
 * @property {number} position the offset that the scan has reached
 * @property {number} bound the offset at which the scan ends: the partition's end or, going backwards, its start
 * @property {StoredRecord[]} found the matching records, in the direction of the scan
 * @property {number} want the number of records that the next read should find
 * @property {number} span the number of offsets in the next backward window
 * @property {boolean} lastReadMatched whether the last read found any record
 * @property {number} filterErrors
 */

/** @typedef {{query: import("./query.js").RecordQuery, signal: AbortSignal, warn: (text: string) => void}} ScanContext */

const MAX_READ_BYTES = 2 << 20;
const MAX_SPAN = 200_000;

/**
 * Makes one fetch in the offset range [from, to). If the records at `from` are corrupt or were removed by retention,
 * it reports a warning and returns the next readable offset instead of throwing.
 * @param {PartitionScan} scan
 * @param {number} from
 * @param {number} to
 * @param {ScanContext} context
 */
async function fetchRange({ partition, want }, from, to, { query, signal, warn }) {
  // The filter also matches every record past the range, so that the broker reaches its limit there and stops
  // scanning.
  const filter = query.filter && `offset >= ${to} || (${query.filter}\n)`;
  const options = {
    offset: from,
    limit: Math.min(want + 1, to - from),
    max_bytes: MAX_READ_BYTES,
    filter,
    since: query.from === "time" ? timeParameter(query.at) : null,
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
    warn(code === "corrupt_record" ? error.message : `retention has removed records of partition ${partition} during the search`);
    return { records: [], next: Math.min(next, to), errors: 0 };
  }
}

/**
 * @param {PartitionScan} scan
 * @param {StoredRecord[]} records
 * @param {number} position
 * @param {number} errors
 * @param {ScanContext} context
 */
function advanceScan(scan, records, position, errors, { query }) {
  scan.found.push(...records);
  scan.position = position;
  scan.lastReadMatched = records.length > 0;
  scan.filterErrors += errors;
  scan.want = Math.min(2 * scan.want, query.size + 1);
}

/**
 * @param {PartitionScan} scan
 * @param {ScanContext} context
 */
export async function readForward(scan, context) {
  const { records, next, errors } = await fetchRange(scan, scan.position, scan.bound, context);
  advanceScan(scan, records, next, errors, context);
}

/**
 * @param {PartitionScan} scan
 * @param {ScanContext} context
 */
export async function readBackward(scan, context) {
  const to = scan.position;
  let window = windowFrom(Math.max(scan.bound, to - scan.span));
  let reads = 0;
  for (; window.at < to; reads++) {
    const { records, next, errors } = await fetchRange(scan, window.at, to, context);
    window.records.push(...records);
    window.errors += errors;
    window.at = next;
    // Only the newest records of a window are needed. If the window holds too many, start again with the newer half of
    // its unread part.
    if (next < to && (window.records.length > scan.want || textLengthOf(window.records) > MAX_READ_BYTES)) {
      window = windowFrom(Math.floor((next + to) / 2));
    }
  }
  // Compaction can leave gaps of any length, so windows grow without limit while a single read finds them empty.
  const isEmpty = window.records.length === 0;
  scan.span = Math.min((isEmpty ? 8 : 2) * (to - window.from), isEmpty && reads === 1 ? Infinity : MAX_SPAN);
  advanceScan(scan, window.records.reverse(), window.from, window.errors, context);
}

/** @param {number} from */
const windowFrom = (from) => ({ from, at: from, errors: 0, records: /** @type {StoredRecord[]} */ ([]) });
