package filter

import (
	"regexp"
	"strings"
)

// unexpectedTokenError matches the parser's errors about an unexpected token. Those errors go
// on to list grammar symbols, which do not help a user.
var unexpectedTokenError = regexp.MustCompile(`(?s)^Syntax error: (?:extraneous|mismatched) input '(.*?)' expecting `)

// clarifyError rewrites the cel-go error messages that are hard to understand for someone new
// to CEL. It returns other messages unchanged.
func clarifyError(message string) string {
	if found := unexpectedTokenError.FindStringSubmatch(message); found != nil {
		return unexpectedTokenMessage(found[1])
	}
	detail, syntax := strings.CutPrefix(message, "Syntax error: ")
	unknown, lexical := strings.CutPrefix(detail, "token recognition error at: '")
	switch {
	case strings.HasPrefix(message, "undeclared reference") && !strings.Contains(message, "did you mean"):
		return message + "; the variables are value, text, key, deleted, headers, timestamp, deliver_at, partition and offset"
	case lexical && strings.HasPrefix(unknown, "="):
		return "compare with ==, not ="
	case lexical && strings.IndexAny(unknown, `"'`) == 0:
		return "this string has no closing quote, or a bad escape"
	case lexical:
		return unexpectedTokenMessage(strings.TrimSpace(strings.TrimSuffix(unknown, "'")))
	case strings.HasPrefix(detail, "no viable alternative"):
		return "a name or a value is missing here"
	case syntax:
		return strings.ReplaceAll(detail, "'<EOF>'", "the end")
	}
	return message
}

func unexpectedTokenMessage(token string) string {
	switch strings.ToLower(token) {
	case "<eof>":
		return "the expression is unfinished"
	case "and", "or", "&", "|":
		return "join conditions with && or ||, not " + token
	}
	return "unexpected '" + token + "'"
}
