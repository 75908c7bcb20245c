package openapi

// Source is a source's mark in one partition. The partition drops the source's records whose
// sequence is at or below the mark.
type Source struct {
	Source    string `json:"source" example:"enrich.8f3a.0"`
	Partition int    `json:"partition"`
	// The highest sequence that the partition has stored for the source.
	Sequence int64 `json:"sequence" format:"int64"`
	// When the partition last stored a record of the source, in epoch milliseconds.
	Updated int64 `json:"updated" format:"int64"`
}

// SourceList is one page of a topic's marks, by source and then by partition.
type SourceList struct {
	Sources []Source `json:"sources"`
	// Present if there are more pages. Pass it as "after" to get the next page.
	Next string `json:"next,omitempty"`
}
