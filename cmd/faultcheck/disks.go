package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/workload"
)

// readReplicas reads every broker's replica of each partition directly from its segment files.
func (r *faultRun) readReplicas() (all []history.Replica) {
	for broker := 1; broker <= schedule.Members; broker++ {
		for partition := range workload.Partitions {
			folder := filepath.Join(r.lab.DataDir(broker), fmt.Sprintf("%s-%d", workload.Topic, partition))
			records, flaw := history.ReadSegmentFiles(os.DirFS(folder))
			replica := history.Replica{Broker: broker, Partition: partition, Records: records}
			if flaw != nil {
				replica.Flaw = flaw.Error()
			}
			all = append(all, replica)
		}
	}
	return all
}

// readQueueReplicas reads every broker's replica of the queue's log directly from its segment
// files. Broker n is at index n-1.
func (r *faultRun) readQueueReplicas() (all []history.Replica) {
	for broker := 1; broker <= schedule.Members; broker++ {
		replica := history.Replica{Broker: broker}
		folders, flaw := filepath.Glob(filepath.Join(r.lab.DataDir(broker), "_queue.*-0"))
		if len(folders) > 0 {
			replica.Start, replica.Records, flaw = history.ReadTrimmedSegmentFiles(os.DirFS(folders[0]))
		}
		if flaw != nil {
			replica.Flaw = flaw.Error()
		}
		all = append(all, replica)
	}
	return all
}

// queueLogEnds returns the end of each broker's copy of the queue's log, in ascending order.
func (r *faultRun) queueLogEnds() (ends []int64) {
	for _, replica := range r.readQueueReplicas() {
		ends = append(ends, replica.End())
	}
	slices.Sort(ends)
	return ends
}

// verifyLogs runs "millrace log verify" on the data folder of each stopped broker, and
// returns the output for those that fail.
func (r *faultRun) verifyLogs() (damage []string, _ error) {
	for broker := 1; broker <= schedule.Members; broker++ {
		output, err := exec.Command(r.Millrace, "log", "verify", r.lab.DataDir(broker)).CombinedOutput()
		if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
			damage = append(damage, fmt.Sprintf("broker %d: %s", broker, output))
		} else if err != nil {
			return nil, err
		}
	}
	return damage, nil
}
