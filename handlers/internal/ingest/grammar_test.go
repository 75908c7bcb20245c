package ingest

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
	`"0123456789abcdef"`, `-12`,
}

// checkGrammar requires the verdict of encoding/json, and the right traits.
func checkGrammar(t *testing.T, input []byte) {
	t.Helper()
	var s scanner
	var v value
	s.reset(input)
	if valid := s.read(&v) == nil && s.atEnd(); valid != json.Valid(input) {
		t.Fatalf("%q: valid is %v", input, valid)
	} else if !valid {
		return
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, v.text) // it is valid
	want := traits{spaced: compact.Len() < len(v.text), nonASCII: slices.Max(v.text) >= 0x80}
	tokens, depth := json.NewDecoder(&compact), 0
	tokens.UseNumber()
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		want.depth = max(want.depth, depth)
	}
	if v.traits != want {
		t.Fatalf("%q: got %+v, want %+v", input, v.traits, want)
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

// Bytes that share a word must not change how their neighbours are judged.
func TestGrammarOfStringsOfBorderlineBytes(t *testing.T) {
	const borderline = "\x00\x1f !\"#[\\]n\x7f\x80\x9f\xa0\xa2\xdc\xff"
	random := rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		text := []byte(`"` + strings.Repeat("a", random.IntN(20)) + `"` + strings.Repeat(" ", random.IntN(9)))
		for range 3 {
			text[1+random.IntN(len(text)-1)] = borderline[random.IntN(len(borderline))]
		}
		checkGrammar(t, text)
	}
}

func FuzzGrammar(f *testing.F) {
	for _, seed := range grammarSeeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(checkGrammar)
}
