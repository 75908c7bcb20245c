package manual

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/millrace-mq/millrace/"

// picture maps each name in the picture of the packages to its row, counted from the top.
type picture map[string]int

// pureNote is the note beside the first row whose packages must not depend on etcd.
const pureNote = "no network and no etcd"

func readPicture(t *testing.T) (p picture, firstPureRow int) {
	const noteColumn = 69
	p = picture{}
	for row, line := range strings.Split(CodeBlocksUnder(t, "../../../docs/architecture.md", "Packages", 1)[0], "\n") {
		if strings.HasSuffix(line, pureNote) {
			firstPureRow = row
		}
		runes := []rune(line)
		for field := range strings.FieldsSeq(strings.ReplaceAll(string(runes[:min(len(runes), noteColumn)]), "↓", "")) {
			if list := regexp.MustCompile(`^(.*)\{(.*)\}$`).FindStringSubmatch(field); list != nil {
				for name := range strings.SplitSeq(list[2], ",") {
					p[list[1]+name] = row
				}
			} else {
				p[field] = row
			}
		}
	}
	return p, firstPureRow
}

// nameOf returns the name under which the picture shows a package of this module.
func (p picture) nameOf(importPath string) string {
	name := strings.ReplaceAll(strings.TrimPrefix(importPath, module), "internal/", "")
	top, _, _ := strings.Cut(name, "/")
	if _, whole := p[top+"/…"]; whole {
		return top + "/…"
	}
	return name
}

func TestImportsFollowThePictureOfThePackages(t *testing.T) {
	p, firstPureRow := readPicture(t)
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil || firstPureRow == 0 {
		t.Fatalf("go list gives %v, and the note %q is in row %d", err, pureNote, firstPureRow)
	}
	seen := map[string]bool{}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		from := p.nameOf(paths[0])
		row, shown := p[from]
		if seen[from] = true; !shown {
			t.Errorf("the picture lacks %s", from)
			continue
		}
		for _, imported := range paths[1:] {
			if to := p.nameOf(imported); strings.HasPrefix(imported, module) && to != from && p[to] <= row {
				t.Errorf("%s imports %s, which is not below it in the picture", paths[0], to)
			} else if strings.HasPrefix(imported, "go.etcd.io/") && row >= firstPureRow {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
	for name := range p {
		if !seen[name] {
			t.Errorf("the picture shows %s, which does not exist", name)
		}
	}
}
