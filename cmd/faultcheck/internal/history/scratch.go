package history

// Scratch holds the events of the run's scratch topic, which has one partition, and is created and
// deleted again and again under one name. Each of its records has a source of its own, and is sent
// several times.
type Scratch struct {
	// Lives counts the times that the topic went from its creation through all of its steps.
	Lives int
	// Sent counts, by value, the attempts that may have stored it.
	Sent  map[string]int
	Reads []ScratchRead
	// AcksAfterReset describes each ack that was accepted although a reset had been confirmed since
	// its records were delivered.
	AcksAfterReset []string
}

// ScratchRead is a fetch from the scratch topic.
type ScratchRead struct {
	Call
	TopicID string
	Records []Record
}

// checkScratch checks that a record is stored once in each topic, also when retention has removed
// its first copy, and that a deleted topic's records do not show in its successor.
func (ch *checker) checkScratch() {
	type copyInTopic struct{ value, topicID string }
	offsets, topics := map[copyInTopic]int64{}, map[string]int{}
	for _, read := range ch.Scratch.Reads {
		for _, r := range read.Records {
			first, seen := offsets[copyInTopic{r.Value, read.TopicID}]
			if seen && first != r.Offset {
				ch.addAnomaly(Duplicate, "the scratch topic has %q at offset %d, and at %d for %s", r.Value, first, r.Offset, read.Call)
			} else if !seen {
				// Each attempt stores the record in one topic at most. A late attempt can store it in a later one.
				offsets[copyInTopic{r.Value, read.TopicID}] = r.Offset
				if topics[r.Value]++; topics[r.Value] > ch.Scratch.Sent[r.Value] {
					ch.addAnomaly(Resurrected, "%q was sent %d times, but is in one more topic for %s", r.Value, ch.Scratch.Sent[r.Value], read.Call)
				}
			}
		}
	}
	for _, accepted := range ch.Scratch.AcksAfterReset {
		ch.addAnomaly(AckAfterReset, "%s accepted an ack from before its reset", accepted)
	}
}
