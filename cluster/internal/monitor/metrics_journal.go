package monitor

// These metrics describe the journal, through which small writes to many partitions share an fsync.
var (
	journalSizeDesc     = newMetricDesc("journal_size_bytes", "Size of the journal's files. The broker holds about as much in memory.")
	journalSyncsDesc    = newMetricDesc("journal_syncs_total", "Fsyncs of the journal.")
	journalWrittenDesc  = newMetricDesc("journal_written_bytes_total", "Size of the batches that went through the journal.")
	journalFailuresDesc = newMetricDesc("journal_failures_total", "Times that writing the journal or emptying it has failed.")
)

func (e *Exporter) collectJournal(out scrape) {
	stats := e.from.Dir.JournalStats()
	out.gauge(journalSizeDesc, stats.SizeBytes)
	out.counter(journalSyncsDesc, stats.Syncs)
	out.counter(journalWrittenDesc, stats.WrittenBytes)
	out.counter(journalFailuresDesc, stats.Failures)
}
