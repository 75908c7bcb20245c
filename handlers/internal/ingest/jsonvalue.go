package ingest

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
