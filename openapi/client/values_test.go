package client_test

import (
	"net/http"
	"testing"

	"github.com/millrace-mq/millrace/openapi/client"
)

func TestAWebhookIsStoredAsTextOnceForItsDeliveryID(t *testing.T) {
	t.Parallel()
	api := connect(t, client.Config{}, startBroker(t, 3).ServeHTTP)
	options := client.ValuesOptions{Format: client.FormatText, MatchKeyOnly: true, ProduceOptions: client.ProduceOptions{IdempotencyKey: "d1"}}
	options.Headers = &http.Header{"X-Signature": {"s1"}}
	for _, body := range []string{"a=1\nb=2\n", "another attempt"} {
		_, err := api.ProduceValues(t.Context(), "t", []byte(body), options)
		must(t, err)
	}
	page, err := api.FetchTopic(t.Context(), "t", client.Query{})
	must(t, err)
	if got := values(page.Records); got != `"a=1\nb=2\n"` || page.Records[0].Headers["x-signature"] != "s1" {
		t.Errorf("the topic holds %s in %+v", got, page.Records)
	}
}
