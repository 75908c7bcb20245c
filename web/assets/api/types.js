// These types mirror the API's JSON documents, as /openapi.json describes them.

/** @typedef {{name: string | null, allow: string[]}} Identity */

/** @typedef {{id: number, url: string, rack: string, alive: boolean, draining: boolean, leaders: number, replicas: number, feature_level?: number, metadata_role?: "voter" | "learner" | "none"}} Broker */
/** @typedef {{id: string, controller: number | null, brokers: Broker[], offline_partitions: number, read_only_partitions: number, under_replicated_partitions: number, feature_level: number}} Cluster */
/** @typedef {{topic: string, queue?: string, partition: number, from: number | null, to: number | null, copied_bytes?: number | null, total_bytes?: number | null}} Move */
/** @typedef {{moves: Move[], leaders?: Move[]}} Plan */

/**
 * @typedef {object} Topic
 * @property {string} name
 * @property {string} id
 * @property {number} partitions
 * @property {number} replicas
 * @property {number} min_in_sync
 * @property {string} retention
 * @property {number} retention_bytes
 * @property {number} segment_bytes
 * @property {number} max_record_bytes
 * @property {string} [require]
 * @property {string} [idempotency_window] missing from a broker of the first release
 * @property {boolean} [compact]
 * @property {string} [compact_within] only for a compacted topic
 * @property {string} [tombstone_retention] only for a compacted topic
 * @property {string} [compression]
 */

/**
 * @typedef {object} Partition
 * @property {number} partition
 * @property {number | null} leader
 * @property {number} leader_epoch
 * @property {number} generation
 * @property {number[]} replicas
 * @property {number[]} isr
 * @property {number | null} start_offset
 * @property {number | null} end_offset
 * @property {number | null} size_bytes
 * @property {number} [saved_bytes]
 * @property {number} [compacted_offset]
 */

/** @typedef {{source: string, partition: number, sequence: string, updated: number}} Source The sequence is kept as its digits. */
/** @typedef {{base_offset: number, size_bytes: number, last_append: number}} Segment */

/** @typedef {{lag: number | null, oldest_unread: number | null, last_commit: number | null}} GroupProgress */
/** @typedef {{group: string, topic: string, member_count: number} & GroupProgress} GroupSummary */
/** @typedef {{member: string, partitions: number[]}} Member */
/** @typedef {{partition: number, member: string | null, committed_offset: number, end_offset: number | null} & GroupProgress} GroupPartition */
/** @typedef {{group: string, topic: string, members: Member[], partitions: GroupPartition[]} & GroupProgress} Group */
/** @typedef {{partition: number, before: number | null, after: number, replayed: number, skipped: number}} OffsetChange */

/** @typedef {{partition: number, code: string, message: string}} PartitionError */

/**
 * @typedef {object} Queue The counts are null while the queue is offline.
 * @property {string} queue
 * @property {string} topic
 * @property {string} state
 * @property {string} [reason]
 * @property {number | null} owner
 * @property {number[]} replicas
 * @property {number[]} isr
 * @property {number | null} backlog
 * @property {number | null} leased
 * @property {number | null} waiting
 * @property {number | null} dead
 * @property {number | null} done
 * @property {number | null} expired
 * @property {number | null} filter_errors
 * @property {number | null} oldest_due
 * @property {PartitionError[]} [errors]
 * @property {string} lease
 * @property {string} backoff_min
 * @property {string} backoff_max
 * @property {string} ordering
 * @property {string} [filter]
 * @property {string | number} start
 * @property {number} max_attempts
 * @property {number} max_in_flight
 * @property {boolean} paused
 * @property {Push} [push]
 * @property {PushStatus} [push_status]
 */

/**
 * @typedef {object} Push
 * @property {string} url
 * @property {string} [secret] only in the reply to the request for which the broker made it
 * @property {Record<string, string>} [headers]
 * @property {string} body
 * @property {string} timeout
 * @property {number} concurrency
 * @property {number} rate
 */

/**
 * @typedef {object} PushStatus
 * @property {number} in_flight
 * @property {string | null} last_error
 * @property {number | null} last_error_at
 * @property {number | null} last_success_at
 * @property {number | null} latency_ms
 * @property {number | null} previous_secret_expires
 */

/** @typedef {{records_in: number, bytes_in: number, records_out: number, bytes_out: number}} Traffic */
/** @typedef {{samples: (Traffic & {timestamp: number})[], topics: (Traffic & {topic: string})[], missing_brokers: number[]}} Rates */

export {};
