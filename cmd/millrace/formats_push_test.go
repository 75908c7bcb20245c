package main_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-cmp/cmp"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var samplePushSecret = "whsec_" + base64.StdEncoding.EncodeToString([]byte("the secret of a sample queue"))

// addSamplePushQueue creates the queue "deliver" of the topic "hooks", and returns its push settings.
// The topic is empty and the queue is paused, so it sends nothing to its URL, which will be gone.
func addSamplePushQueue(t *testing.T, api *client.Client) *openapi.Push {
	ctx, endpoint := within(t, testTimeout), httptest.NewServer(http.NotFoundHandler())
	defer endpoint.Close()
	_, err := api.CreateTopic(ctx, "hooks", openapi.TopicSettings{Retention: new(openapi.RetainForever)})
	must(t, err)
	q, err := api.CreateQueue(ctx, "hooks", "deliver", openapi.QueueSettings{Paused: new(true), Push: &openapi.PushSettings{
		URL: endpoint.URL + "/orders", Secret: samplePushSecret, Headers: map[string]string{"X-Team": "billing"},
		Body: openapi.PushBodyValue, Timeout: new("20s"), Concurrency: new(3), Rate: new(2.5),
	}})
	must(t, err)
	return q.Push
}

// checkPushSettings checks the queue that addSamplePushQueue made, if the sample has one.
func (o opened) checkPushSettings(api *client.Client) {
	if o.Push == nil {
		return
	}
	q, err := api.Queue(within(o, testTimeout), "hooks", "deliver")
	if diff := cmp.Diff(o.Push, q.Push); err != nil || diff != "" {
		o.Errorf("the push settings: %v, -want +got:\n%s", err, diff)
	}
}

// checkPushSecret points that queue at a new endpoint, and checks that it signs with the stored secret.
func (o opened) checkPushSecret(api *client.Client) {
	if o.Push == nil {
		return
	}
	verifier, err := webhooks.NewWebhook(samplePushSecret)
	must(o, err)
	verified := make(chan error, 1)
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A body that is cut short fails the verification.
		select {
		case verified <- verifier.Verify(body, r.Header):
		default:
		}
	}))
	o.Cleanup(endpoint.Close)
	ctx := within(o, testTimeout)
	_, err = api.AlterQueue(ctx, "hooks", "deliver", openapi.QueueSettings{Paused: new(false), Push: &openapi.PushSettings{URL: endpoint.URL, Headers: map[string]string{}}})
	must(o, err)
	_, err = api.Produce(ctx, "hooks", []openapi.NewRecord{{Value: []byte(`1`)}}, client.ProduceOptions{})
	must(o, err)
	select {
	case err := <-verified:
		must(o, err)
	case <-ctx.Done():
		o.Error("the queue has pushed nothing")
	}
}
