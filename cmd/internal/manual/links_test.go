package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^```.*?^```$")
	localLink   = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	headingLine = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func prose(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	return codeBlock.ReplaceAllString(string(text), "")
}

// anchors returns the link anchors that GitHub generates for a page's headings.
func anchors(t *testing.T, page string) (names []string) {
	t.Helper()
	for _, heading := range headingLine.FindAllStringSubmatch(prose(t, page), -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}

const docs = "../../../docs/"

// pages returns the path of every page under docs.
func pages(t *testing.T) []string {
	t.Helper()
	top, _ := filepath.Glob(docs + "*.md") // The only possible error is a malformed pattern.
	nested, _ := filepath.Glob(docs + "*/*.md")
	if len(top) == 0 || len(nested) == 0 {
		t.Fatal("found no pages")
	}
	return append(top, nested...)
}

func TestTheIndexListsEveryPage(t *testing.T) {
	index := prose(t, docs+"README.md")
	for _, page := range pages(t) {
		if name := strings.TrimPrefix(page, docs); name != "README.md" && !strings.Contains(index, "]("+name+")") {
			t.Errorf("docs/README.md does not list %s", name)
		}
	}
}

func TestLocalLinksAndAnchorsExist(t *testing.T) {
	for _, page := range append(pages(t), "../../../README.md") {
		for _, link := range localLink.FindAllStringSubmatch(prose(t, page), -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}
