package cluster

import (
	"github.com/millrace-mq/millrace/cluster/internal/admin"
	"github.com/millrace-mq/millrace/cluster/internal/allowlist"
	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/queue"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/cluster/internal/webhook"
)

type (
	queueAdmin  = admin.Queues // CreateQueue, PutQueue, AlterQueue, DeleteQueue, ElectQueueOwner, RotatePushSecret
	queueClient = queue.Client // Receive, Report, Describe, List, Records, ChangeDead, Reset
)

// Queues manages and serves the cluster's work queues, whichever brokers own them.
type Queues struct {
	*queueAdmin
	*queueClient
}

// Queues returns the broker's access to work queues.
func (b *Broker) Queues() *Queues { return b.queues }

// The types that the methods of Queues take and return. Each is documented in the package that defines it.
type (
	// QueueSettings are the fields to set on a queue.
	QueueSettings = catalog.QueueSettings
	// PushSettings are the fields to set on a queue that sends its records to a URL.
	PushSettings = webhook.Settings
	// PushRule is a host, a host and port, or a CIDR range to which queues may push. Its UnmarshalText parses one.
	PushRule = allowlist.Rule
	// QueueDescription is a queue's settings, its placement and its counts.
	QueueDescription = queue.Description
	// ReceiveRequest asks a queue for records.
	ReceiveRequest = queue.ReceiveRequest
	// Received is the reply to a ReceiveRequest.
	Received = queue.Received
	// QueueOutcome is a worker's report on the records that it holds.
	QueueOutcome = queue.Outcome
	// DeadChange redrives or discards dead records.
	DeadChange = queue.DeadChange
	// QueueRecordsQuery asks for a page of a queue's open records.
	QueueRecordsQuery = queue.RecordsQuery
	// RecordID identifies a record in a topic.
	RecordID = scheduler.ID
)

// The limits of a lease and of the delay of a retry, which the callers of Receive and Report check.
const (
	MinLease      = catalog.MinLease
	MaxLease      = catalog.MaxLease
	MaxRetryDelay = catalog.MaxBackoff
)

// MinPushTimeout and MaxPushTimeout are the limits of PushSettings.Timeout.
const (
	MinPushTimeout = webhook.MinTimeout
	MaxPushTimeout = webhook.MaxTimeout
)

// NewPushSecret returns a random secret for PushSettings.
func NewPushSecret() string { return webhook.NewSecret() }
