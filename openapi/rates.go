package openapi

// Rates is the whole cluster's recent traffic. Bytes in are sizes as stored,
// and bytes out are sizes as JSON, before compression.
type Rates struct {
	// One sample for each of the last 120 whole seconds, oldest first.
	Samples []RateSample `json:"samples"`
	// The topics that had traffic in the last 10 seconds, busiest first. At most 1,000 are listed.
	Topics []TopicRate `json:"topics"`
	// Brokers that are down or did not answer. The figures do not include their clients' traffic.
	MissingBrokers []int `json:"missing_brokers"`
}

// RateSample is the traffic of one second.
type RateSample struct {
	// When the second began, in epoch milliseconds.
	Timestamp  int64 `json:"timestamp" format:"int64"`
	RecordsIn  int64 `json:"records_in" format:"int64"`
	BytesIn    int64 `json:"bytes_in" format:"int64"`
	RecordsOut int64 `json:"records_out" format:"int64"`
	BytesOut   int64 `json:"bytes_out" format:"int64"`
}

// TopicRate is a topic's traffic per second, averaged over the last 10 seconds.
type TopicRate struct {
	Topic      string  `json:"topic"`
	RecordsIn  float64 `json:"records_in" format:"double"`
	BytesIn    float64 `json:"bytes_in" format:"double"`
	RecordsOut float64 `json:"records_out" format:"double"`
	BytesOut   float64 `json:"bytes_out" format:"double"`
}
