package metastore

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

// memberListInterval is how often Addresses asks etcd for its members.
const memberListInterval = 10 * time.Second

// Addresses knows where the brokers and etcd listen. It is safe for concurrent use.
type Addresses struct {
	client *Client
	cache  *Cache
	// etcdMembers holds the client and peer URLs of etcd's members, as etcd last listed them.
	etcdMembers atomic.Pointer[[]string]
}

// NewAddresses returns an Addresses that knows etcd's other members only once Run has asked for them.
func NewAddresses(client *Client, cache *Cache) *Addresses {
	return &Addresses{client: client, cache: cache}
}

// List returns the addresses, as URLs or as host:port. It does no I/O.
func (a *Addresses) List() []string {
	addresses := a.client.etcd.Endpoints()
	if members := a.etcdMembers.Load(); members != nil {
		addresses = append(addresses, *members...)
	}
	for _, broker := range a.cache.View().Brokers {
		addresses = append(addresses, broker.URL)
	}
	return addresses
}

// Run keeps the addresses of etcd's members up to date until ctx ends. While etcd is down, the
// last list stays.
func (a *Addresses) Run(ctx context.Context) {
	for ok := true; ok; ok = pause.For(ctx, memberListInterval) {
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		reply, err := etcdserverpb.NewClusterClient(a.client.etcd).MemberList(callCtx, &etcdserverpb.MemberListRequest{})
		if cancel(); err != nil {
			continue
		}
		var urls []string
		for _, member := range reply.Members {
			urls = slices.Concat(urls, member.ClientURLs, member.PeerURLs)
		}
		a.etcdMembers.Store(&urls)
	}
}
