package rawjson

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var grammarSeeds = []string{
	`{"a":[1,-0.5e+10,0E-1,true,false,null,{},[]],"":"\"\\\/\b\f\n\r\t\u00e9\uD83d"}`,
	" [ 1 ,\t{ \"long enough for two words\" :\r\n\"é\" } ] ",
	`"0123456789abcdef"`, `-12`, `["0123456789a\\","0123456789\"a\\\"]",{"b":"},"}]`,
}

// checkGrammar checks that Scan accepts input exactly if encoding/json does. For
// valid input it also checks the traits, AppendCompact, Members and Elements.
func checkGrammar(t *testing.T, input []byte) {
	t.Helper()
	var got Traits
	text := bytes.Trim(input, " \t\r\n")
	if valid := got.Scan(text, 0, 0) == len(text); valid != json.Valid(input) {
		t.Fatalf("%q: valid is %v", input, valid)
	} else if !valid {
		return
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, text) // it is valid
	want := Traits{Spaced: compact.Len() < len(text), NonASCII: slices.Max(text) >= 0x80}
	if walked := AppendCompact(nil, text); !bytes.Equal(walked, compact.Bytes()) {
		t.Fatalf("%q was compacted to %q", input, walked)
	}
	checkWalk(t, compact.Bytes())
	tokens, depth := json.NewDecoder(&compact), 0
	tokens.UseNumber()
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		want.Depth = max(want.Depth, depth)
	}
	if got != want {
		t.Fatalf("%q: got %+v, want %+v", input, got, want)
	}
}

// checkWalk checks that Members and Elements split a compact value into valid
// parts, which give the same text when they are joined again.
func checkWalk(t *testing.T, value []byte) {
	t.Helper()
	var parts []string
	add := func(prefix string, part []byte) {
		if !json.Valid(part) {
			t.Fatalf("%q has the invalid part %q", value, part)
		}
		parts = append(parts, prefix+string(part))
	}
	switch value[0] {
	case '{':
		for name, member := range Members(value) {
			add(string(name)+":", member)
		}
	case '[':
		for element := range Elements(value) {
			add("", element)
		}
	default:
		return
	}
	if strings.Join(parts, ",") != string(value[1:len(value)-1]) {
		t.Fatalf("%q was split into %q", value, parts)
	}
}

func TestGrammarWithEveryByteInEveryPlace(t *testing.T) {
	for _, seed := range grammarSeeds {
		for i := range len(seed) {
			checkGrammar(t, []byte(seed[:i]))
			checkGrammar(t, []byte(seed[:i]+seed[i+1:]))
			for c := range 256 {
				checkGrammar(t, append(append([]byte(seed[:i]), byte(c)), seed[i+1:]...))
			}
		}
	}
}

// Strings are read eight bytes at a time. This test checks that no byte changes the
// result for another byte of the same eight.
func TestGrammarOfStringsOfBorderlineBytes(t *testing.T) {
	const borderline = "\x00\x1f !\"#[\\]n\x7f\x80\x9f\xa0\xa2\xdc\xff"
	random := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		text := []byte(`"` + strings.Repeat("a", random.IntN(20)) + `"` + strings.Repeat(" ", random.IntN(9)))
		for range 3 {
			text[1+random.IntN(len(text)-1)] = borderline[random.IntN(len(borderline))]
		}
		checkGrammar(t, text)
		checkGrammar(t, slices.Concat([]byte("{"), text, []byte(":"), text, []byte("}")))
		want := slices.IndexFunc(append(text[1:], '"'), func(c byte) bool { return c < ' ' || c > 0x7f || c == '"' || c == '\\' })
		if got := PlainEnd(text, 1); got != 1+want {
			t.Fatalf("%q: the plain text ends at %d, not at %d", text, 1+want, got)
		}
	}
}

func FuzzGrammar(f *testing.F) {
	for _, seed := range grammarSeeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(checkGrammar)
}

// BenchmarkScan checks 1,000 values of each kind. Their lengths vary, so that the processor cannot
// learn where each token ends.
func BenchmarkScan(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(unit string, most int) string { return strings.Repeat(unit, 1+random.IntN(most)) }
	for name, value := range map[string]func() string{
		"uniform": func() string {
			return `{"id":1000017,"path":"/products/000017","status":200,"ms":12.5,"agent":"xxxxxxxxxxxxxxxxxxxxxxx"}`
		},
		"event": func() string {
			return `{"id":` + text("7", 9) + `,"user":{"name":"` + text("a", 20) + `","verified":true},"tags":["` + text("b", 9) + `","` + text("c", 9) +
				`"],"created_at":"2026-12-25T17:30:00Z","amount":` + text("1", 4) + `.25}`
		},
		"text": func() string { return `{"message":"` + text("Some words ", 100) + `\n` + text("Straße ", 20) + `"}` },
		"spaced": func() string {
			return `{"id": ` + text("7", 9) + `, "point": [1.5, -2.25], "name": "` + text("a", 20) + `"}`
		},
	} {
		var input []byte
		for range 1000 {
			input = append(input, value()...)
		}
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(input)))
			for b.Loop() {
				for i := 0; i < len(input); {
					if i = new(Traits).Scan(input, i, 0); i < 0 {
						b.Fatal("the input is malformed")
					}
				}
			}
		})
	}
}
