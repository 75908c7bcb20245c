package main_test

import (
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
)

var needProgram = manual.SkipUnlessInstalled

func TestTheReadmesCurlLinesWorkAsPasted(t *testing.T) {
	needProgram(t, "curl")
	manual.CheckQuickStart(within(t, testTimeout), t, "../../README.md", startBrokers(t, 1).Broker(1).URL)
}
