package membership

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/millrace-mq/millrace/cluster/internal/clusterkey"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const (
	// AddressPath is the path, on a broker's ordinary port, that answers with the address of its cluster
	// port. It needs no secret, because the address gives no access.
	AddressPath = "/internal/v1/cluster-port"

	// catchUpTimeout is how long a member may take to confirm that it is current.
	catchUpTimeout = time.Second
	// askTimeout limits each question to another broker.
	askTimeout = 2 * time.Second
	// maxReplyBytes limits the answer.
	maxReplyBytes = 64 << 10
)

var (
	errWrongKey     = errors.New("the cluster key is wrong")
	errOtherKey     = errors.New("has another key")
	errOtherCluster = errors.New("belongs to another cluster")
)

// report is a broker's answer to the question of who the members are.
type report struct {
	ClusterID uint64           `json:"cluster_id,string"`
	Members   meta.EtcdMembers `json:"members"`
	Origin    origin           `json:"origin,omitzero"`
	// FolderCluster is the broker's Config.Cluster. It is needed because the etcds of all clusters that
	// grew from a single broker have the same ClusterID.
	FolderCluster string `json:"folder_cluster,omitzero"`
	// Member is the id of the broker's own member if that has just caught up, which proves that there is
	// a quorum and that Members is current. Otherwise it is 0, and Members only says whom else to ask.
	Member uint64 `json:"member,string"`
	// Joining is true while that member must not be promoted yet.
	Joining bool `json:"joining,omitzero"`
	// AskerRemoved is true if the member id that the asking broker named has been removed.
	AskerRemoved bool `json:"asker_removed,omitzero"`
}

// addressReply is the answer at AddressPath.
type addressReply struct {
	Address string `json:"address"`
}

// ServeAddress answers requests for AddressPath.
func (n *Node) ServeAddress(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, addressReply{n.address})
}

// ownReport returns this broker's report for the broker whose member has, or would have, the id asker.
func (n *Node) ownReport(ctx context.Context, asker uint64) report {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	member := n.member.Load()
	if member == nil || member.Stopped() || member.Leader() == 0 || member.CatchUp(ctx) != nil {
		return report{ClusterID: n.clusterID.Load(), Members: *n.members.Load(), Origin: *n.origin.Load(), FolderCluster: n.config.Cluster()}
	}
	members := member.Members()
	for i, m := range members {
		if m.ID == member.ID() {
			members[i].Address = n.address // The leader may not have stored a new address yet.
		}
	}
	return report{
		ClusterID: member.ClusterID(), Members: members, Origin: *n.origin.Load(), FolderCluster: n.config.Cluster(),
		Member: member.ID(), Joining: n.joining.Load(), AskerRemoved: member.WasRemoved(asker),
	}
}

// askBroker returns a report that only names the cluster port of the broker at url.
func (n *Node) askBroker(ctx context.Context, url string) (report, error) {
	var reply addressReply
	if err := getJSON(ctx, n.brokers, url+AddressPath, &reply); err != nil {
		return report{}, fmt.Errorf("%s: %w", url, err)
	}
	if _, _, err := net.SplitHostPort(reply.Address); err != nil || strings.ContainsAny(reply.Address, "/?#@") {
		return report{}, fmt.Errorf("%s: the answer %.100q is not a host and port", url, reply.Address)
	}
	return report{Members: meta.EtcdMembers{{Address: reply.Address}}}, nil
}

func (n *Node) askClusterPort(ctx context.Context, address string) (r report, err error) {
	err = getJSON(ctx, n.peers, fmt.Sprintf("https://%s%s?member=%d", address, reportPath, n.memberID.Load()), &r)
	switch own := n.clusterID.Load(); {
	case clusterkey.IsMismatch(err):
		return report{}, fmt.Errorf("the broker at %s %w", address, errOtherKey)
	case err != nil:
		return report{}, fmt.Errorf("%s: %w", address, err)
	case own != 0 && (differ(r.ClusterID, own) || differ(r.FolderCluster, n.config.Cluster())),
		r.Member != 0 && r.Origin.ImportedAt < n.origin.Load().ImportedAt:
		return report{}, fmt.Errorf("the broker at %s %w", address, errOtherCluster)
	}
	return r, nil
}

// differ reports whether both ids are known, and are not the same.
func differ[ID comparable](a, b ID) bool {
	var unknown ID
	return a != unknown && b != unknown && a != b
}

func newHTTPClient(config *tls.Config) *http.Client {
	return &http.Client{
		Transport:     &http.Transport{TLSClientConfig: config.Clone(), IdleConnTimeout: 10 * time.Second},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func getJSON(ctx context.Context, client *http.Client, url string, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // The wrapper only repeats the URL.
	}
	defer response.Body.Close() //nolint:errcheck // The body is only read.
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the answer is %d; check that this is the URL of a broker that runs with --cluster-listen", response.StatusCode)
	}
	return json.UnmarshalRead(io.LimitReader(response.Body, maxReplyBytes), reply)
}

func writeJSON(w http.ResponseWriter, reply any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, reply) // This fails only if the caller has gone.
}
