package filter

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"cel.dev/cel-go/common/types"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const order = `{"id":90071992547409931,"amount":120,"price":2.5,"whole":3.0,"paid":true,"note":null,"huge":1e400,` +
	`"top":18446744073709551615,"user":{"name":"Zoë \"Z\" \\","tags":["a","b"]},"items":[{"n":1},{"n":2.0}],` +
	`"twice":1,"twice":2,"\u0061.b":7,"half":"\ud800","at":"2026-01-02T15:04:05Z","none":[],"empty":{}}`

func orderRecord() *store.Record {
	return &store.Record{Offset: 41, Timestamp: 1798200000000, KeyKind: store.TextKey, Key: []byte("u7"), Value: []byte(order), Headers: []byte(`{"trace-id":"ab12"}`)}
}

// outcome evaluates the expression on r and returns "true", "false" or "error".
func outcome(t testing.TB, expression string, r *store.Record) string {
	t.Helper()
	f, err := Compile(expression)
	if err != nil {
		t.Fatalf("%s: %v", expression, err)
	}
	matches, _ := f.Match(2, r)
	if f.Errors() > 0 && !matches {
		return "error"
	}
	return fmt.Sprint(matches)
}

func expect(t *testing.T, want string, r *store.Record, expressions ...string) {
	t.Helper()
	for _, expression := range expressions {
		if got := outcome(t, expression, r); got != want {
			t.Errorf("%.200s is %s, want %s", expression, got, want)
		}
	}
}

func TestVariables(t *testing.T) {
	expect(t, "true", orderRecord(),
		`key == "u7" && partition == 2 && offset == 41 && timestamp == 1798200000000`,
		`headers["trace-id"] == "ab12" && !("other" in headers) && size(headers) == 1`,
		`value.paid`, `value.note == null`, `has(value.note) && !has(value.other)`, `value != null`,
		`value.user.name == 'Zoë "Z" \\'`, `"b" in value.user.tags`, `value.user.tags[partition - 1] == "b"`,
		`value.twice == 2`, `size(value) == 16 && value.twice == 2`, `value["a.b"] == 7`, `value.half == "\ufffd"`,
		`value.none == [] && value.empty == {} && {} == value.empty`, `value.items == [{"n": 1}, {"n": 2}]`,
		`value.user.map(name, name) == ["name", "tags"]`, `type(value) == map && type(value.price) == double`,
		`value.items.exists(i, i.n == 2) && value.items.all(i, i.n < value.amount) && value.items.exists_one(i, i.n > 1)`,
		`value.items.filter(i, i.n > 1).size() == 1`, `(value.paid ? value.user : value.empty).tags[0] == "a"`,
		`text.contains('"whole":3.0') && text.lowerAscii().contains("zoë")`, `key.matches("^u[0-9]+$") && matches(key, "7")`,
		`key.startsWith("u") && key.endsWith("7") && key + "x" == "u7x" && key.upperAscii().indexOf("7") == 1`,
		`"a,b".split(",") == value.user.tags && value.user.tags.join("-").replace("-", "+") == "a+b" && value.user.tags.join() == "ab"`,
		`timestamp(value.at) + duration("1h") > timestamp("2026-01-02T16:00:00Z") && timestamp(value.at).getHours() == 15`,
		`timestamp(timestamp / 1000).getFullYear("+01:00") == 2026`, `"%s".format([key]) == "u7"`, `{key: 1}[key] == 1`,
		`value.user.tags + ['c'] + value.none == ['a', 'b', 'c']`, `value.missing > 1 || value.paid`, `"@AZ[É".lowerAscii() == "@az[É"`,
	)
	expect(t, "true", orderRecord(), `deliver_at == 0`)
	expect(t, "true", &store.Record{Timestamp: 5, DeliverAt: 35, Value: []byte("1")}, `deliver_at - timestamp == 30`)
	expect(t, "false", orderRecord(), `key == 7`, `value.amount == "120"`, `value.missing > 1 && !value.paid`)
	expect(t, "error", orderRecord(),
		`value.missing > 1`, `value.amount`, `value.user > 1`, `value.items[2].n == 1`, `value.amount / 0 == 1`,
		`value.amount.matches("1")`, `value.amount.lowerAscii() == ""`, `value.amount.contains("1")`, `headers.other == ""`,
	)
}

func TestNumbers(t *testing.T) {
	expect(t, "true", orderRecord(),
		`value.amount == 120.0 && value.whole == 3 && value.amount > 119.5 && value.price < 3 && 3 >= value.price`,
		`value.amount in [1.5, 120.0] && value.whole in [1, 3] && offset in [41.0] && offset == 41.0`,
		`value.amount * value.price == 300 && value.price + 1 == 3.5 && offset * 0.5 == 20.5 && 1 - value.price < 0`,
		`value.amount / 7 == 17 && value.amount / 16.0 == 7.5 && value.whole % 2 == 1 && double(offset) / 2 == 20.5`,
		`value.id == 90071992547409931 && value.id > 90071992547409930 && value.id + 1 == 90071992547409932`,
		`value.top == 18446744073709551615u && value.top - 1 == 18446744073709551614u && value.top > value.id`,
		`value.huge > 1e308 && value.huge > value.top && -value.huge < 0`,
	)
	expect(t, "false", orderRecord(),
		`value.id == 90071992547409930`, `value.id == 90071992547409936.0`, `value.id in [90071992547409932, 90071992547409936.0]`,
		`value.amount != 120.0`, `value.huge - value.huge == 0`,
	)
	expect(t, "error", orderRecord(), `value.id * value.id > 0`, `value.top + -1 > 0`, `-1 + value.top > 0`)
}

func TestBinaryRecordsAndMissingFields(t *testing.T) {
	expect(t, "true", &store.Record{Binary: true, Value: []byte("ok\xff{"), KeyKind: store.BinaryKey, Key: []byte{0, 255}},
		`value == b"ok\xff{" && size(value) == 4 && type(value) == bytes`, `text == "ok\ufffd{"`, `key == b"\x00\xff"`, `headers == {}`)
	expect(t, "true", &store.Record{Binary: true}, `value == b"" && text == ""`)
	expect(t, "true", &store.Record{Value: []byte("null")}, `value == null && key == null && key != "" && !has(headers.a)`)
	expect(t, "error", &store.Record{Binary: true, Value: []byte(`{"a":1}`)}, `value.a == 1`, `key.startsWith("u")`)
}

func TestCompileErrorsShowThePosition(t *testing.T) {
	for expression, want := range map[string]string{
		`value.a > > 1`:           "filter: unexpected '>'\nvalue.a > > 1\n          ^",
		`value.a >`:               "filter: the expression is unfinished\n",
		`(value.a > 1`:            "filter: missing ')' at the end\n",
		`value.a AND value.b`:     "filter: join conditions with && or ||, not AND\n",
		`value.a & value.b`:       "filter: join conditions with && or ||, not &\n",
		`key == "u7`:              "filter: this string has no closing quote",
		`value. > 1`:              "filter: a name or a value is missing here\n",
		`"é" == valeu.a`:          "column 8 of the filter: undeclared reference to 'valeu'",
		`amount > 1`:              "'amount'; the variables are value,",
		"true &&\n\tkey.no()":     "line 2, column 8",
		`value.a = 1`:             "compare with ==",
		`headers.retries == 3`:    "(string, int)",
		`offset + 1`:              "must be true or false",
		`text.matches("(")`:       "missing closing )",
		`text.matches(key)`:       "column 14 of the filter: the pattern of matches must be a string in quotes",
		`timestamp("noon") > key`: "column 11",
		" ":                       "empty",
		"key == '\xff'":           "UTF-8",

		`text.matches("a{999}b{999}c{999}")`:                    "the limit is 2000",
		strings.Repeat(" ", 4093) + "true":                      "the limit is 4096",
		strings.Repeat("(", 99) + "1" + strings.Repeat(")", 99): "recursion",
		strings.Repeat("true && ", 99) + "?" + " && value.paid": "true && ? && value.paid\n" + strings.Repeat(" ", 40) + "^",
	} {
		if _, err := Compile(expression); !apierr.Is(err, apierr.InvalidFilter) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gives %v, want %q", expression, err, want)
		}
	}
}

func TestTheDocsExamplesCompile(t *testing.T) {
	page, err := os.ReadFile("../../../docs/guides/filters.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("(?m)^\\| \\w[^|`]* \\| `(.*)` \\|$").FindAllSubmatch(page, -1)
	for _, example := range examples {
		if _, err := Compile(string(example[1])); err != nil {
			t.Error(err)
		}
	}
	if _, err := Compile("valeu.amount > 100"); len(examples) == 0 || !strings.Contains(string(page), err.Error()) {
		t.Errorf("the page has %d examples, and should show %v", len(examples), err)
	}
}

func largeRecord() *store.Record {
	return &store.Record{Value: []byte(`{"limit":5,"text":"` + strings.Repeat("a", 900<<10) + `","items":[` + strings.Repeat(`{"n":1},`, 10_000) + `{"n":9}]}`)}
}

func TestSimpleFiltersStayWithinTheCostLimitOnALargeRecord(t *testing.T) {
	expect(t, "true", largeRecord(),
		`text.lowerAscii().contains('"n":9')`, `value.items.exists(i, i.n > value.limit)`, `text.matches('"n":[5-9]')`,
		`value.items.map(i, i.n * 2).filter(n, n > 2) == [18]`)
}

// Without the cost limit, each of these expressions would take hours or use terabytes of
// memory.
func TestExpensiveFiltersAreStoppedEarly(t *testing.T) {
	expect(t, "error", largeRecord(),
		`text.replace("", text) != ""`,
		`text.replace("", text) != "" || true`,
		`value.items.map(i, "").join(text) != ""`,
		`value.text.indexOf(value.text.substring(400000) + "b") < 0`,
		`value.items.all(a, value.items.all(b, value.items.all(c, true)))`,
		`value.items.filter(a, value.items.filter(b, value.items.filter(c, false)[0])[0])[0]`,
		`value.items.all(a, value.items.all(b, {text: true}[text]))`,
		`value.items.all(a, !text.matches("a{900}b"))`,
		`value.items.all(a, value.text.all(c, true) || true)`,
		`[value.items]`+strings.Repeat(`.map(l, l`+strings.Repeat("+[1]", 25)+`)`, 30)+`[0] != []`,
		`[text]`+strings.Repeat(`.map(s, s + s)`, 25)+`[0] != ""`,
		`2 in [value.items]`+strings.Repeat(`.map(l, l + l)`, 25)+`[0]`,
		`"%s".format([text]`+strings.Repeat(`.map(l, [l, l])`, 12)+`) != ""`,
	)
	if len(expensiveWorkSlots) != 0 {
		t.Error("a place among the heavy work was not given back")
	}
}

func TestValueIsReadOnlyIfUsed(t *testing.T) {
	f, err := Compile(`offset > 0 && value.limit == 5`)
	if err != nil {
		t.Fatal(err)
	}
	r := largeRecord()
	_, unread := f.Match(0, r)
	r.Offset++
	if _, read := f.Match(0, r); unread > 1000 || read < len(r.Value) || read > 2*len(r.Value) {
		t.Errorf("it costs %d without the value and %d with it", unread, read)
	}
}

func FuzzDecodeAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{order, `[[],{},"\\\\",-0,1E2]`, `{"":{"a":"]},\\\""},"a":[1,[2]],"b":1,"c":2,"d":3}`, `"\ud800x"`} {
		f.Add([]byte(strings.Replace(seed, "1e400", "1", 1)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text := jsontext.Value(data).Clone()
		var plain any
		if json.Unmarshal(data, &plain) != nil || text.Compact() != nil || strings.ToValidUTF8(string(text), "") != string(text) {
			return
		}
		var m costMeter
		m.start(1 << 40)
		defer m.stop()
		want := types.DefaultTypeAdapter.NativeToValue(plain)
		if types.Equal(jsonToCEL(text, &m), want) != types.True || types.Equal(want, jsonToCEL(text, &m)) != types.True {
			t.Errorf("%s is not decoded as %v", text, plain)
		}
	})
}

func FuzzExpression(f *testing.F) {
	for _, seed := range []string{`value.items.exists(i, i.n * 1.5 in [3, 4u])`, `{key: [1.0]}[key][0] % 2 == 1`, "text.matches('a+')\n&& !", `text.split("a", 2).join(key) > ""`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, expression string) {
		filter, err := Compile(expression)
		if err != nil {
			if !apierr.Is(err, apierr.InvalidFilter) {
				t.Fatal(err)
			}
			return
		}
		r := orderRecord()
		if _, cost := filter.Match(0, r); cost <= 0 || cost > 2*baseCostLimit || string(r.Value) != order {
			t.Errorf("it cost %d and left %s", cost, r.Value)
		}
	})
}

func BenchmarkMatch(b *testing.B) {
	r := orderRecord()
	r.Value = []byte(`{"id":90071992547409931,"user":{"name":"Ada","country":"NZ"},"amount":12000,"status":"paid","note":"` + strings.Repeat("x", 98) + `"}`)
	for _, c := range [][2]string{
		{"key", `key == "u7"`},
		{"field", `value.amount > 10000`},
		{"fields", `value.amount > 10000 && value.user.country in ["NZ", "AU"]`},
		{"text", `text.contains("paid")`},
		{"text in any case", `text.lowerAscii().contains("ada")`},
	} {
		b.Run(c[0], func(b *testing.B) {
			f, err := Compile(c[1])
			if err != nil {
				b.Fatal(err)
			}
			b.ReportAllocs()
			for b.Loop() {
				if matches, _ := f.Match(0, r); !matches {
					b.Fatal("no match")
				}
			}
		})
	}
}

func BenchmarkCompile(b *testing.B) {
	for b.Loop() {
		if _, err := Compile(`value.amount > 10000 && value.user.country in ["NZ", "AU"]`); err != nil {
			b.Fatal(err)
		}
	}
}
