package handlers

import (
	"net/http"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// utf16LE encodes text whose characters are all below U+10000.
func utf16LE(text string) string {
	var encoded []byte
	for _, r := range text {
		encoded = append(encoded, byte(r), byte(r>>8))
	}
	return string(encoded)
}

func TestABodyIsDecodedAsDeclared(t *testing.T) {
	g := newTestServer(t, Config{})
	for _, c := range []struct{ route, contentType, body, want string }{
		{"/values", "text/plain; charset=utf-16le", utf16LE("café\r\nb"), `"café" "b"`},
		{"/values", `text/plain;Charset="UTF-16BE"`, "\x00a\x00\xe9", `"aé"`},
		{"/values", "text/plain; charset=utf-16", "\xfe\xff\x00a\x00\xe9", `"aé"`},
		{"/values", "text/plain; charset=iso-8859-1", "caf\xe9\n", `"café"`},
		{"/values", "text/plain; charset=iso-8859-1", "\uFEFFcafé", `"café"`},
		{"/values", "text/plain; charset=shift_jis", "\x93\xfa\x96\x7b", `"日本"`},
		{"/values", "text/plain; charset=us-ascii", "café", `"café"`},
		{"/values", "application/json; charset=UTF8", `"café"`, `"café"`},
		{"/values?format=text", "text/xml; charset=windows-1252", "\x80\n", `"€\n"`},
		{"/records", "application/json; charset=utf-16le", utf16LE(envelope(`{"value":"é"}`)), `"é"`},
		{"/records", "application/x-ndjson; charset=latin1", "{\"value\":\"\xe9\"}", `"é"`},
	} {
		g.run(c.contentType, func(g testServer) {
			topic := g.topic()
			g.post(topic+c.route, c.body, "Content-Type: "+c.contentType).is(http.StatusOK)
			equal(g.T, g.values(topic+"/records"), c.want)
		})
	}

	topic := g.topic()
	g.call(http.MethodPatch, topic, utf16LE(`{"retention":"1h"}`), "Content-Type: application/json; charset=utf-16le").is(http.StatusOK)
	for _, charset := range []string{"klingon", "utf-32", "iso-2022-kr"} {
		g.post(topic+"/values", "a", "Content-Type: text/plain; charset="+charset).fails(apierr.UnsupportedMediaType, charset)
	}
	g.post(topic+"/values", "a\x00b\x00", asBinary+"; charset=binary").is(http.StatusOK)
	equal(t, g.records(topic + "/records")[0].ValueBase64, []byte("a\x00b\x00"))
}

func TestTheBodyLimitAppliesToDecodedText(t *testing.T) {
	g := newTestServer(t, Config{Limits: Limits{RequestBytes: 1000}})
	g.post(g.topic()+"/values", strings.Repeat("\x80", 400), "Content-Type: text/plain; charset=windows-1252").fails(apierr.RequestTooLarge, "as UTF-8")
}

func TestUndeclaredEncodingsAreRefusedOnEveryRoute(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"compact":true`)
	for _, route := range []string{
		"POST /records", "POST /values?key=k&on_invalid=skip", "POST /values?key=k&format=lines&on_invalid=skip",
		"POST /values?key=k&format=text&on_invalid=skip", "PUT /keys/k", "POST /groups/g/poll",
	} {
		g.run(route, func(g testServer) {
			method, path, _ := strings.Cut(route, " ")
			for body, want := range map[string]string{
				"\x1f\x8b\x08\n7\n":             "Content-Encoding: gzip",
				"\x28\xb5\x2f\xfd\n7\n":         "Content-Encoding: zstd",
				"BZh91AY&SY\n7\n":               "bzip2",
				utf16LE("17\n"):                 "charset=utf-16le",
				"\x001\x007":                    "charset=utf-16be",
				"\xff\xfe\x00\x001\x00\x00\x00": "UTF-32",
			} {
				g.call(method, topic+path, body).fails(apierr.InvalidRequest, want)
			}
			g.call(method, topic+path, "\x1f\x8b\x08\n7\n", asLines+"; charset=latin1").fails(apierr.InvalidRequest, "Content-Encoding: gzip")
		})
	}
	g.post(topic+"/values", "\x1f\x8b", "Content-Type: application/gzip").fails(apierr.UnsupportedMediaType, "Content-Encoding")
	equal(t, g.values(topic+"/records"), "")
}

func TestJoinedFilesGiveTheRecordsOfEach(t *testing.T) {
	g := newTestServer(t, Config{})
	for name, c := range map[string]struct{ route, header, first, second, want string }{
		"values":        {"/values", asNDJSON, "{\"a\":1}\r\n", "{\"a\":\"\uFEFF\"}\r\n", "{\"a\":1} {\"a\":\"\uFEFF\"}"},
		"no line break": {"/values", asNDJSON, "1", "2", "1 2"},
		"arrays":        {"/values", "Content-Type: application/json", "[1,\n2]\n", "[3]", "1 2 3"},
		"skipping":      {"/values?on_invalid=skip", asNDJSON, "1\n{broken\n", "2\n", "1 2"},
		"lines":         {"/values", asLines, "a\n", "\nb\n", `"a" "b"`},
		"records":       {"/records", asNDJSON, "{\"value\":1}\n", `{"value":2}`, "1 2"},
	} {
		g.run(name, func(g testServer) {
			joined, topic := "\uFEFF"+c.first+"\uFEFF"+c.second, g.topic()
			g.post(topic+c.route, joined, c.header).is(http.StatusOK)
			g.post(topic+c.route, utf16LE(joined), c.header).is(http.StatusOK)
			equal(g.T, g.values(topic+"/records"), c.want+" "+c.want)
		})
	}
	g.post(g.topic()+"/values", "1\n\uFEFF2\n{oops}").fails(apierr.InvalidRequest, "line 3", "'o'", "byte 2")
}

func TestKafkaBinaryRecordsAreStoredAsBytes(t *testing.T) {
	g := newTestServer(t, Config{})
	const asKafkaBinary = "Content-Type: application/vnd.kafka.binary.v2+json"
	topic := g.topic(`"partitions":12`)
	g.post(topic+"/records", envelope(`{"key":"Zm9vYmFy","value":"AP8="}`), asKafkaBinary).is(http.StatusOK)
	g.post(topic+"/partitions/6/records", envelope(`{"key":null,"value":null}`), asKafkaBinary).is(http.StatusOK)
	g.post(topic+"/partitions/6/records", envelope(`{"value":"AP8="}`), "Content-Type: application/vnd.kafka.json.v2+json").is(http.StatusOK)
	r := g.records(topic + "/partitions/6/records")
	equal(t, len(r), 3)
	equal(t, []string{string(r[0].KeyBase64), string(r[0].ValueBase64), valuesOf(r[1:])}, []string{"foobar", "\x00\xff", `null "AP8="`})
	g.post(topic+"/records", envelope(`{"value":"not base64"}`), asKafkaBinary).fails(apierr.InvalidRequest, "records[0]", "value must be standard base64")
}
