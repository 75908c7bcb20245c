package handlers

import (
	"net/http"
	"path"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const requireAmount = `"require":"has(value.id) && value.amount >= 0"`

func TestARecordThatFailsRequireIsNamedAndNothingIsWritten(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(requireAmount, `"partitions":3`)
	const good = `{"key":"a","value":{"id":1,"amount":0}}`
	g.post(topic+"/records", envelope(good, `{"key":"b","value":{"id":2,"amount":-1}}`)).fails(apierr.RecordInvalid, "records[1] on line 1", "value.amount >= 0", "is false")
	g.post(topic+"/partitions/1/records", good+"\n\n"+`{"value":{"id":2}}`, asNDJSON).fails(apierr.RecordInvalid, "record 1 on line 3", "no such key: amount")
	g.post(topic+"/values", "[\n"+`{"id":1,"amount":1},`+"\nnull]").fails(apierr.RecordInvalid, "record 1 on line 3")
	g.post(topic+"/values", "text", asLines).fails(apierr.RecordInvalid, "record 0 on line 1")
	g.post(topic+"/values", "bytes", asBinary).fails(apierr.RecordInvalid, "record 0: ")
	equal(t, g.values(topic+"/records"), "")

	reply := as[openapi.ProduceReply](g.post(topic+"/values?on_invalid=skip", "1\n"+`{"id":1,"amount":2}`+"\n{}"))
	equal(t, withoutMessages(t, reply.Skipped), []openapi.SkippedLine{{Line: 1, Code: apierr.RecordInvalid}, {Line: 3, Code: apierr.RecordInvalid}})
	equal(t, g.values(topic+"/records"), `{"id":1,"amount":2}`)
	equal(t, sum(g.scrape(), "refused_records_total", `topic="`+path.Base(topic)+`"`), 7)
}

func TestRequireIsChangedAndRemoved(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(requireAmount)
	alter := func(settings string) openapi.Topic {
		return as[openapi.Topic](g.call(http.MethodPatch, topic, settings))
	}
	equal(t, alter(`{"retention":"1h","require":null}`).Require, "has(value.id) && value.amount >= 0")
	g.post(topic+"/values", "1").fails(apierr.RecordInvalid)

	alter(`{"require":"key != null && value < 5"}`)
	g.post(topic+"/values?key=k", "2").is(http.StatusOK)
	g.post(topic+"/values", "3").fails(apierr.RecordInvalid)

	equal(t, alter(`{"require":""}`).Require, "")
	g.post(topic+"/values", "7").is(http.StatusOK)
	equal(t, g.values(topic+"/records"), "2 7")
}

func TestBadRequireAndIdempotencyWindowAreRefused(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"idempotency_window":"168h"`)
	for _, c := range []struct {
		setting string
		code    apierr.Code
		cause   string
	}{
		{`"require":"valeu.id > 1"`, apierr.InvalidFilter, "require: at column 1"},
		{`"require":"1 + 1"`, apierr.InvalidFilter, "true or false"},
		{`"require":"offset > 1"`, apierr.InvalidFilter, "cannot use offset"},
		{`"require":true`, apierr.InvalidRequest, "require must be a string"},
		{`"idempotency_window":"168h1ms"`, apierr.InvalidRequest, "from 1s to 168h"},
		{`"idempotency_window":"0s"`, apierr.InvalidRequest, "from 1s to 168h"},
		{`"idempotency_window":"1w"`, apierr.InvalidRequest, "a duration with a unit"},
		{`"idempotency_window":600`, apierr.InvalidRequest, "idempotency_window must be"},
	} {
		g.call(http.MethodPatch, topic, "{"+c.setting+"}").fails(c.code, c.cause)
		g.post("/v1/topics", `{"name":"`+freshName()+`",`+c.setting+"}").fails(c.code, c.cause)
	}
	got := as[openapi.Topic](g.get(topic))
	equal(t, []string{got.Require, got.IdempotencyWindow}, []string{"", "168h"})
}
