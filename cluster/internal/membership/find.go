package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

const (
	// searchTimeout limits one search for a current member. It is longer than a question may take, so
	// that the search can say which brokers did not answer.
	searchTimeout = askTimeout + retryInterval
	// retryInterval is the wait before a search asks the same broker again.
	retryInterval = 200 * time.Millisecond
)

// findMembers returns a current report. It asks the broker's own member first, then the member that
// answered last time, and then everyone.
func (n *Node) findMembers(ctx context.Context) (report, error) {
	if own := n.ownReport(ctx, n.memberID.Load()); own.Member != 0 {
		return own, nil
	}
	if last, ok := n.members.Load().Find(n.lastAnswered); ok && last.Address != n.address {
		if r, err := n.askClusterPort(ctx, last.Address); err == nil && r.Member != 0 {
			return r, nil
		}
	}
	r, err := n.search(ctx)
	n.lastAnswered = r.Member
	return r, err
}

// search returns the first current report. It keeps asking, all at once, the broker's own member, the
// voters that it last saw, the brokers of Config.Join, and any members that those name.
func (n *Node) search(ctx context.Context) (report, error) {
	type answer struct {
		report
		target string
		err    error
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	answers, asked := make(chan answer), map[string]bool{n.config.Advertise: true}
	askEach := func(targets []string, ask func(context.Context, string) (report, error)) {
		for _, target := range targets {
			if asked[target] {
				continue
			}
			asked[target] = true
			asking.Go(func() {
				for again := true; again; again = pause.For(ctx, retryInterval) {
					r, err := ask(ctx, target)
					select {
					case answers <- answer{r, target, err}:
					case <-ctx.Done():
					}
				}
			})
		}
	}
	askEach([]string{n.address}, func(ctx context.Context, _ string) (report, error) { return n.ownReport(ctx, n.memberID.Load()), nil })
	askEach(n.record.Voters, n.askClusterPort)
	askEach(n.config.Join, n.askBroker)
	for outcomes := map[string]error{}; ; {
		select {
		case <-ctx.Done():
			return report{}, n.explain(outcomes)
		case a := <-answers:
			if a.Member != 0 {
				return a.report, nil
			}
			if ctx.Err() == nil && a.target != n.address {
				outcomes[a.target] = a.err
			}
			askEach(a.Members.Addresses(), n.askClusterPort)
		}
	}
}

// explain returns the error for a search in which no member was current, given each target's last outcome.
//
// A broker with the right key must not give up because another has a wrong one. So the key counts as
// wrong only if no broker accepted it, and if most of the known voters refused it. For a new folder,
// which knows no voters, one refusal is enough.
func (n *Node) explain(outcomes map[string]error) error {
	var failures, refusals []string
	accepted := false
	for target, err := range outcomes {
		if err == nil {
			accepted = accepted || !slices.Contains(n.config.Join, target)
			continue
		}
		failures = append(failures, err.Error())
		if errors.Is(err, errOtherKey) && (slices.Contains(n.record.Voters, target) || len(n.record.Voters) == 0 && n.member.Load() == nil) {
			refusals = append(refusals, err.Error())
		}
	}
	slices.Sort(failures)
	slices.Sort(refusals)
	if !accepted && 2*len(refusals) > len(n.record.Voters) {
		return fmt.Errorf("%w: %s; give every broker a copy of the same --cluster-key-file", errWrongKey, strings.Join(refusals, ", and "))
	}
	return errors.New(strings.Join(append([]string{"no member of etcd has a quorum"}, failures...), "; "))
}

// otherBrokers returns Config.Join without this broker's own URL.
func (n *Node) otherBrokers() []string {
	return slices.DeleteFunc(slices.Clone(n.config.Join), func(url string) bool { return url == n.config.Advertise })
}

// checkIsFirstCluster is called before a folder's own etcd is first shared. It returns an error if a broker
// of Config.Join answers, because a broker does that only once it is in a cluster. A restored etcd is
// exempt, since it is meant to replace the one that the others are in.
func (n *Node) checkIsFirstCluster(ctx context.Context) error {
	if *n.origin.Load() != (origin{}) {
		return nil
	}
	asking, ctx := errgroup.WithContext(ctx)
	for _, url := range n.otherBrokers() {
		asking.Go(func() error {
			if _, err := n.askBroker(ctx, url); err == nil {
				return fmt.Errorf("the broker at %s is in a cluster already, and this data folder holds another; "+
					"only one broker's folder may be initialized or hold data, and the others must start on empty folders", url)
			}
			return nil
		})
	}
	return asking.Wait()
}

// warnOfOtherClusters logs each broker of Config.Join that belongs to another cluster, as happens if more
// than one folder was initialized. It returns once all of them have answered, or when ctx ends.
func (n *Node) warnOfOtherClusters(ctx context.Context) {
	unanswered := n.otherBrokers()
	for len(unanswered) > 0 && pause.For(ctx, askTimeout) {
		unanswered = slices.DeleteFunc(unanswered, func(url string) bool {
			r, err := n.askBroker(ctx, url)
			if err != nil {
				return false
			}
			if _, err = n.askClusterPort(ctx, r.Members[0].Address); errors.Is(err, errOtherCluster) || errors.Is(err, errOtherKey) {
				n.config.Logger.Error("a broker of --join is not in this cluster; only one data folder may be initialized or hold data, and the others must start empty", "url", url, "error", err)
				return true
			}
			return err == nil
		})
	}
}
