package history

import (
	"fmt"
	"maps"
	"slices"
)

// Pipeline holds the result of the run's pipeline, which reads the main topic and stores OutputsOf
// each record in another topic.
type Pipeline struct {
	// Finished is true if the pipeline caught up at the end of the run. Outputs then holds every
	// partition of the output topic that has records.
	Finished bool
	Outputs  []Read
	// Errors are those with which a worker gave up and was started again.
	Errors []string
}

// OutputsOf returns the values that the pipeline stores for an input: none, one or two.
func OutputsOf(input Record) (values []string) {
	for i := range input.Offset % 3 {
		values = append(values, fmt.Sprintf("%s#%d", input.Value, i))
	}
	return values
}

// checkPipeline checks that the outputs of each of the partition's records are stored exactly once, and
// that every output partition holds them in the order of their inputs.
func (p *partitionChecker) checkPipeline() {
	// rank is an output's place among all outputs of this partition.
	rank, input, stored := map[string]int64{}, map[string]string{}, map[string]bool{}
	for value, offset := range p.offsets {
		for i, output := range OutputsOf(Record{offset, value}) {
			rank[output], input[output] = 2*offset+int64(i), value
		}
	}
	for _, partition := range p.checker.Pipeline.Outputs {
		previous := ""
		for _, r := range partition.Records {
			if _, ours := rank[r.Value]; !ours {
				continue
			}
			if stored[r.Value] {
				p.addAnomaly(PipeDuplicate, "an output of %q is stored again at %d/%d", input[r.Value], partition.Partition, r.Offset)
				continue
			}
			if previous != "" && rank[r.Value] < rank[previous] {
				p.addAnomaly(PipeOrder, "an output of %q comes after one of %q, at %d/%d", input[r.Value], input[previous], partition.Partition, r.Offset)
			}
			stored[r.Value], previous = true, r.Value
		}
	}
	end := p.acknowledgedEnd()
	for _, output := range slices.Sorted(maps.Keys(rank)) {
		if p.checker.Pipeline.Finished && !stored[output] && p.offsets[input[output]] < end {
			p.addAnomaly(PipeLost, "an output of %q is missing", input[output])
		}
	}
}
