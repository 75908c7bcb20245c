package history

import (
	"fmt"
	"time"
)

// Push holds what the endpoint of the run's push queue saw. That queue is ordered by key, has no limit
// on attempts, and passes over the records without a key.
type Push struct {
	// Requests are in order of arrival.
	Requests []PushRequest
	// Finished is true if the queue reported at the end of the run that it had no record left.
	Finished bool
}

// PushRequest is one request to the endpoint.
type PushRequest struct {
	At time.Duration
	// ID is the header webhook-id.
	ID        string
	Partition int
	Record
	// Accepted is true if the endpoint answered with a 2xx.
	Accepted bool
}

func (r PushRequest) String() string { return fmt.Sprintf("the push at %.3f s", r.At.Seconds()) }

// checkPush checks that each of the partition's records with a key is accepted in the end, that it is not
// sent before the earlier records with its key have been accepted, and that it has an id of its own.
func (p *partitionChecker) checkPush() {
	jobs := p.checker.Queue.Jobs
	// lines holds, for each key, the values that hold up later ones. A delayed record does not.
	lines, accepted := map[string][]string{}, map[string]bool{}
	for _, value := range p.valuesByOffset() {
		if job := jobs[value]; job.Key != "" && !job.Delayed {
			lines[job.Key] = append(lines[job.Key], value)
		}
	}
	ids, values := map[string]string{}, map[string]string{}
	for _, r := range filter(p.checker.Push.Requests, func(r PushRequest) bool { return r.Partition == p.number }) {
		if id, value := loadOrStore(ids, r.Value, r.ID), loadOrStore(values, r.ID, r.Value); id != r.ID || value != r.Value {
			p.addAnomaly(PushID, "%s of %q has the id %s, which came first with %q; the record came first as %s", r, r.Value, r.ID, value, id)
		}
		key := jobs[r.Value].Key
		for len(lines[key]) > 0 && accepted[lines[key][0]] {
			lines[key] = lines[key][1:]
		}
		if line := lines[key]; len(line) > 0 && p.offsets[line[0]] < r.Offset {
			p.addAnomaly(KeyOrder, "%s of %q came before the endpoint had accepted %q", r, r.Value, line[0])
		}
		accepted[r.Value] = accepted[r.Value] || r.Accepted
	}
	end := p.acknowledgedEnd()
	for _, value := range p.valuesByOffset() {
		if p.checker.Push.Finished && jobs[value].Key != "" && p.offsets[value] < end && !accepted[value] {
			p.addAnomaly(QueueLost, "the endpoint never accepted %q at offset %d", value, p.offsets[value])
		}
	}
}
