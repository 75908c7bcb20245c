package webtest

import (
	"bytes"
	"encoding/json"
	"flag"
	"math/rand/v2"
	"strings"
	"testing"
)

var jsonSeed = flag.Uint64("json-seed", 1, "seeds the JSON that the page's scanner is given")

// jsonMaker generates random JSON, with random whitespace between the tokens.
type jsonMaker struct{ *rand.Rand }

func (m jsonMaker) pick(choices ...string) string { return choices[m.IntN(len(choices))] }

func (m jsonMaker) spaced(text string) string {
	return m.pick("", "", " ", "\n\t", "\r\n") + text + m.pick("", "", " ", "\n")
}

func (m jsonMaker) text() string {
	var inside strings.Builder
	for range m.IntN(5) {
		inside.WriteString(m.pick(`\"`, `\\`, `\/`, `\u0022`, `\ud800`, "{", "}", "[", "]", ",", ":", " ", "a", "é", "😀", "\u2028", "\u00a0"))
	}
	return `"` + inside.String() + `"`
}

// container returns an array or an object, and its items.
func (m jsonMaker) container(depth int) (text string, items []string) {
	isObject, parts := m.IntN(2) == 0, make([]string, m.IntN(5))
	items = []string{}
	for i := range parts {
		if isObject {
			items = append(items, m.text())
			parts[i] = m.spaced(items[len(items)-1]) + ":"
		}
		items = append(items, m.value(depth-1))
		parts[i] += m.spaced(items[len(items)-1])
	}
	if isObject {
		return "{" + m.spaced(strings.Join(parts, ",")) + "}", items
	}
	return "[" + m.spaced(strings.Join(parts, ",")) + "]", items
}

func (m jsonMaker) value(depth int) string {
	switch kind := m.IntN(3); {
	case kind == 0 && depth > 0:
		text, _ := m.container(depth)
		return text
	case kind == 1:
		return m.text()
	default:
		return m.pick("0", "-0", "90071992547409931", "250118340.10", "1e400", "-1.5E-7", "true", "false", "null")
	}
}

func TestScannerAgreesWithGo(t *testing.T) {
	type result struct {
		Items             []string
		Compact, Indented string
	}
	m := jsonMaker{rand.New(rand.NewPCG(*jsonSeed, 0))}
	var texts []string
	var want []result
	for range 2000 {
		text, items := m.container(5)
		var compact, indented bytes.Buffer
		must(t, json.Compact(&compact, []byte(text)))
		must(t, json.Indent(&indented, compact.Bytes(), "", "  "))
		texts, want = append(texts, m.spaced(text)), append(want, result{items, compact.String(), indented.String()})
	}
	p := newOpenSite(t).visit("")
	const scanner = `const { items, compact, indented } = await import("./assets/lib/json.js");
		const formatted = (text) => Array.from(indented(text), (piece) => piece.text).join("");`
	equal(t, await[[]result](p, nil, `async (texts) => {`+scanner+`
		return texts.map((text) => ({ Items: items(text), Compact: compact(text), Indented: formatted(text) }));
	}`, texts), want)

	t.Log("text that is cut short is refused, wherever the cut is")
	awaitEqual(p, []string{}, `async (texts) => {`+scanner+`
		const cuts = texts.flatMap((text) => Array.from({ length: text.trimEnd().length }, (_, i) => text.slice(0, i)));
		return cuts.filter((cut) => { try { return items(cut); } catch (error) { return !(error instanceof SyntaxError); } });
	}`, texts[:200])

	t.Log("formatting adds a bounded amount, however deep the nesting")
	deep := strings.Repeat("[", 512) + strings.Repeat("1,", 1000) + "1" + strings.Repeat("]", 512)
	awaitEqual(p, true, `async (text) => {`+scanner+`return compact(formatted(text)) === text && formatted(text).length < 2 * text.length; }`, deep)
}
