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

func isStringOrContainer(v []byte) bool { return v[0] == '"' || isContainer(v) }

// byteAt returns b[i], or zero if i is out of range.
func byteAt(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

// valueAtDottedPath returns the value at a dotted path such as "user.id" in the compact JSON v. It
// returns nil if the value is missing or null. A member's name may itself contain dots, as in
// {"log.level":1}. If several members match, the last one wins, as in most JSON parsers.
func valueAtDottedPath(v []byte, path string, scratch *[]byte) (found []byte) {
	if v[0] != '{' {
		return nil
	}
	for quoted, member := range rawjson.Members(v) {
		name := rawjson.Unquote(quoted, scratch)
		if n := len(name); path == string(name) {
			found = member
		} else if n < len(path) && path[n] == '.' && path[:n] == string(name) {
			if inner := valueAtDottedPath(member, path[n+1:], scratch); inner != nil {
				found = inner
			}
		}
	}
	if found != nil && isNull(found) {
		return nil
	}
	return found
}
