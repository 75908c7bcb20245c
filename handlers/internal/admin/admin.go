// Package admin serves the routes that describe and change topics, partitions
// and brokers.
package admin

import (
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
)

// API has the handlers of the administration routes.
type API struct{ *endpoint.Env }
