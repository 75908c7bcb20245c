package client_test

import (
	"testing"

	"github.com/millrace-mq/millrace/openapi/client"
)

func TestAWebhookIsStoredAsTextOnceForItsDeliveryID(t *testing.T) {
	t.Parallel()
	api := connect(t, client.Config{}, startBroker(t, 3).ServeHTTP)
	options := client.ValuesOptions{Format: client.FormatText, MatchKeyOnly: true, ProduceOptions: client.ProduceOptions{IdempotencyKey: "d1"}}
	for _, body := range []string{"a=1\nb=2\n", "another attempt"} {
		_, err := api.ProduceValues(t.Context(), "t", []byte(body), options)
		must(t, err)
	}
	page, err := api.FetchTopic(t.Context(), "t", client.Query{})
	must(t, err)
	if got := values(page.Records); got != `"a=1\nb=2\n"` {
		t.Errorf("the topic holds %s", got)
	}
}
