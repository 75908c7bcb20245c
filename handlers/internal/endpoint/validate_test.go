package endpoint

import (
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestBrokenRuleNamesTheFieldTheLimitAndTheValue(t *testing.T) {
	type document struct {
		Count *int     `json:"count" validate:"omitnil,max=9"`
		Text  string   `json:"text" validate:"max=2"`
		List  []string `json:"list" validate:"max=1"`
		Mode  string   `json:"mode" validate:"omitempty,oneof=a b"`
	}
	for _, c := range []struct {
		into       any
		body, want string
	}{
		{new(openapi.AckRequest), ``, "ack is required"},
		{new(openapi.PollRequest), `{"max_bytes":-5}`, "max_bytes must be at least 1, not -5"},
		{new(openapi.AckRequest), `{"ack":"a","offsets":{"3":-2,"1":-7,"0":0}}`, "offsets[1] must be at least 0, not -7"},
		{new(openapi.ResetRequest), `{"offsets":{"-1":4}}`, "each key of offsets must be at least 0, not -1"},
		{new(openapi.ResetRequest), `{"offsets":{"2":-1}}`, "offsets[2] must be at least 0, not -1"},
		{new(document), `{"count":10}`, "count must be at most 9, not 10"},
		{new(document), `{"text":"äöü"}`, "text must be at most 2, not 3 characters"},
		{new(document), `{"list":["a","b"]}`, "list must be at most 1, not 2 entries"},
		{new(document), `{"mode":"c"}`, `mode must be one of a, b, not "c"`},
	} {
		err := ParseDocument([]byte(c.body), c.into)
		if !apierr.Is(err, apierr.InvalidRequest) || apierr.From(err).Message != c.want {
			t.Errorf("%s: got %v, want %q", c.body, err, c.want)
		}
	}
}
