package queues

import (
	"bytes"
	"net/http"
	"reflect"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// RotateSecret gives a queue that pushes a new secret.
//
// @ID				rotatePushSecret
// @Tags			queues
// @Summary		Replace the secret that signs a queue's push requests
// @Description	The broker makes the secret, and shows it only in this reply. For 24 hours, requests carry the signature of the previous secret too.
// @Param			topic	path		string				true	"Topic name"
// @Param			queue	path		string				true	"Queue name"
// @Success		200		{object}	openapi.PushSecret	"The new secret"
// @Router			/v1/topics/{topic}/queues/{queue}/push/secret [post]
func (a *API) RotateSecret(w http.ResponseWriter, r *http.Request) error {
	t, err := a.ReadTopicAndDocument(w, r, &struct{}{})
	if err != nil {
		return err
	}
	p, err := a.Broker.Queues().RotatePushSecret(r.Context(), t, queueName(r))
	if err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, openapi.PushSecret{Secret: p.Secret, PreviousSecretExpires: p.PreviousSecretExpires(time.Now().UnixMilli())})
}

// parsePushSettings parses the field push of a request, and returns nil if that is missing or null.
//
// Turning push off discards the queue's secrets, so only {} does it. An object such as {"secret":""}
// is more likely to come from a script whose variable is not set.
func parsePushSettings(text jsontext.Value) (*cluster.PushSettings, error) {
	if len(text) == 0 || text.Kind() == 'n' {
		return nil, nil
	}
	if text.Kind() != '{' {
		return nil, apierr.New(apierr.InvalidRequest, "push must be an object")
	}
	var given openapi.PushSettings
	if err := endpoint.ParseDocument(text, &given); err != nil {
		return nil, err
	}
	if hasFields := bytes.ContainsRune(text, ':'); hasFields && reflect.ValueOf(given).IsZero() {
		return nil, apierr.New(apierr.InvalidRequest, `every field of push is empty; to turn push off, send "push":{}`)
	}
	timeout, err := endpoint.OptionalDuration("push.timeout", given.Timeout, cluster.MinPushTimeout, cluster.MaxPushTimeout)
	return &cluster.PushSettings{
		URL: given.URL, Secret: given.Secret, Headers: given.Headers, Body: given.Body,
		Timeout: timeout, Concurrency: given.Concurrency, Rate: given.Rate, FirstSecret: cluster.NewPushSecret(),
	}, err
}

func pushDocument(d cluster.QueueDescription) *openapi.Push {
	if d.Settings.Push == nil {
		return nil
	}
	p := d.Settings.Push.WithoutSecrets()
	return &openapi.Push{URL: p.URL, Headers: p.Headers, Body: p.Body, Timeout: formatMillis(p.TimeoutMS), Concurrency: p.Concurrency, Rate: p.Rate}
}

func pushStatusDocument(d cluster.QueueDescription) *openapi.PushStatus {
	s := d.Counts.Push
	if s == nil || d.Settings.Push == nil { // The owner and this broker may have different revisions of the settings.
		return nil
	}
	status := &openapi.PushStatus{InFlight: s.InFlight, PreviousSecretExpires: d.Settings.Push.PreviousSecretExpires(time.Now().UnixMilli())}
	if s.LastErrorAt != 0 {
		status.LastError, status.LastErrorAt = &s.LastError, &s.LastErrorAt
	}
	if s.LastSuccessAt != 0 {
		status.LastSuccessAt = &s.LastSuccessAt
	}
	if s.Replies > 0 {
		status.LatencyMS = &s.LatencyMS
	}
	return status
}
