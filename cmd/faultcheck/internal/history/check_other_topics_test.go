package history

import (
	"strings"
	"testing"
	"time"
)

func TestCheckPipeline(t *testing.T) {
	for name, c := range map[string]struct {
		partitions [][]string
		want       []AnomalyKind
	}{
		"every output once":                  {[][]string{{"b#0", "c#0", "c#1"}}, nil},
		"outputs in several partitions":      {[][]string{{"c#0", "c#1"}, {"b#0"}}, nil},
		"an output twice":                    {[][]string{{"b#0", "c#0", "c#1", "c#0"}}, []AnomalyKind{PipeDuplicate}},
		"an output in two partitions":        {[][]string{{"b#0", "c#0", "c#1"}, {"b#0"}}, []AnomalyKind{PipeDuplicate}},
		"one of an input's outputs is gone":  {[][]string{{"b#0", "c#0"}}, []AnomalyKind{PipeLost}},
		"a later input's output comes first": {[][]string{{"c#0", "c#1", "b#0"}}, []AnomalyKind{PipeOrder}},
	} {
		t.Run(name, func(t *testing.T) {
			h := validHistory()
			h.Pipeline.Finished = true
			for partition, values := range c.partitions {
				h.Pipeline.Outputs = append(h.Pipeline.Outputs, Read{Partition: partition, Records: records(0, values...)})
			}
			expectKinds(t, h, c.want)
		})
	}
}

func TestCheckScratch(t *testing.T) {
	read := func(topicID string, offset int64) ScratchRead {
		return ScratchRead{TopicID: topicID, Records: records(offset, "life0")}
	}
	once, twice := map[string]int{"life0": 1}, map[string]int{"life0": 2}
	for name, c := range map[string]struct {
		Scratch
		want []AnomalyKind
	}{
		"a record is read twice":               {Scratch{Sent: once, Reads: []ScratchRead{read("x", 0), read("x", 0)}}, nil},
		"a late attempt reaches the new topic": {Scratch{Sent: twice, Reads: []ScratchRead{read("x", 0), read("y", 1)}}, nil},
		"a record outlives its topic":          {Scratch{Sent: once, Reads: []ScratchRead{read("x", 0), read("y", 0)}}, []AnomalyKind{Resurrected}},
		"a mark is forgotten":                  {Scratch{Sent: twice, Reads: []ScratchRead{read("x", 0), read("x", 3)}}, []AnomalyKind{Duplicate}},
		"an ack outlives a reset":              {Scratch{AcksAfterReset: []string{"the group"}}, []AnomalyKind{AckAfterReset}},
	} {
		t.Run(name, func(t *testing.T) {
			h := validHistory()
			h.Scratch = c.Scratch
			expectKinds(t, h, c.want)
		})
	}
}

func TestWrongClocksExcuseAnEarlyDeliveryOnlyAsFarAsTheyWereWrong(t *testing.T) {
	h := validHistory()
	h.Queue.Jobs = map[string]DeliveryConstraints{"a": {Delayed: true, NotBefore: h.Queue.Receives[0].Done + 3*time.Second}}
	h.Queue.ClockError = time.Second
	expectKinds(t, h, []AnomalyKind{Early})
	h.Queue.ClockError = 2 * time.Second
	expectKinds(t, h, nil)
}

func TestAnAnomalyComesWithTheEventsThatShowIt(t *testing.T) {
	h := validHistory()
	onDisk(h, "a", "b", "c")
	got := strings.Join(FindAnomalies(h)[0].Events, "\n")
	for _, want := range []string{
		`keyed through broker 1 at 21.000-21.001 s: produced 1 records from "d" to 0/3: written`,
		`reader through broker 1 at 22.000-22.001 s: read "d" at 0/3`,
		`leased "d" at 0/3`,
	} {
		if !strings.Contains(got, want) || strings.Contains(got, `"a"`) {
			t.Errorf("want %q, and nothing about other records, in\n%s", want, got)
		}
	}
}

func TestCheckPush(t *testing.T) {
	push := func(offset int64, id string, accepted bool) PushRequest {
		return PushRequest{ID: id, Record: Record{offset, string(rune('a' + offset))}, Accepted: accepted}
	}
	for name, c := range map[string]struct {
		requests []PushRequest
		want     []AnomalyKind
	}{
		"a failure, a repeat and a late repeat": {[]PushRequest{push(0, "x", false), push(0, "x", true), push(1, "y", true), push(0, "x", true)}, nil},
		"a record is never accepted":            {[]PushRequest{push(0, "x", true), push(1, "y", false)}, []AnomalyKind{QueueLost}},
		"a record overtakes one that failed":    {[]PushRequest{push(0, "x", false), push(1, "y", true), push(0, "x", true)}, []AnomalyKind{KeyOrder}},
		"a repeat has another id":               {[]PushRequest{push(0, "x", false), push(0, "z", true), push(1, "y", true)}, []AnomalyKind{PushID}},
		"two records have the same id":          {[]PushRequest{push(0, "x", true), push(1, "x", true)}, []AnomalyKind{PushID}},
	} {
		t.Run(name, func(t *testing.T) {
			h := validHistory()
			h.Queue.Jobs, h.Push = map[string]DeliveryConstraints{"a": {Key: "k"}, "b": {Key: "k"}}, Push{c.requests, true}
			expectKinds(t, h, c.want)
		})
	}
}
