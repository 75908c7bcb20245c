package ingest

import "github.com/millrace-mq/millrace/store/rawjson"

const whiteSpace = " \t\r\n"

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

func trimSpace(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	return text
}

func isBlank(text []byte) bool { return len(trimSpace(text)) == 0 }

func isNull(v []byte) bool { return v[0] == 'n' }

func isContainer(v []byte) bool { return v[0] == '{' || v[0] == '[' }

func isDelimited(v []byte) bool { return v[0] == '"' || isContainer(v) }

// at returns b[i], or zero if i is out of range.
func at(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

// lookup returns what a dotted path leads to in a compact value, or nil if
// that is missing or null. A name may itself hold dots, as in {"log.level":1}.
// Of several matches the last counts, as it does for most JSON parsers.
func lookup(v []byte, path string, scratch *[]byte) (found []byte) {
	if v[0] != '{' {
		return nil
	}
	for quoted, member := range rawjson.Members(v) {
		name := rawjson.Unquote(quoted, scratch)
		if n := len(name); path == string(name) {
			found = member
		} else if n < len(path) && path[n] == '.' && path[:n] == string(name) {
			if inner := lookup(member, path[n+1:], scratch); inner != nil {
				found = inner
			}
		}
	}
	if found != nil && isNull(found) {
		return nil
	}
	return found
}
