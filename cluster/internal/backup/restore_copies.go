package backup

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/metastore"
)

// reportsCopies reports whether the restore is in the first round of a rebuild.
func (r *Restorer) reportsCopies(restore *metastore.Restore) bool {
	return r.file.Rebuild != nil && !restore.Rebuilt
}

// describeCopy returns this broker's report for that round. A damaged copy counts as none.
func (r *Restorer) describeCopy() copyReport {
	report, err := readCopyReport(r.Dir)
	if err != nil {
		r.Logger.Warn("the rebuild goes on without this broker's copy of the metadata", "error", err)
	}
	return report
}

// continueWithNewestCopy ends the first round of a rebuild, unless the newest copy so far names a broker
// that has not reported. That broker's copy may be newer still.
func (r *Restorer) continueWithNewestCopy(ctx context.Context, restore *metastore.Restore) error {
	reports, err := readReports[copyReport](ctx, restore)
	if err != nil {
		return err
	}
	file, source := withNewestCopy(r.file, reports)
	if r.expected = file.Brokers; len(r.brokersYetToReport(restore)) > 0 {
		return nil
	}
	text, err := file.Encode()
	if err != nil {
		return err
	}
	if err := restore.ContinueWithRebuiltFile(ctx, text, restore.LastRevision); err != nil {
		return err
	}
	logRebuild(r.Logger, file, source)
	return nil
}
