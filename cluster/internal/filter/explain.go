package filter

import (
	"regexp"
	"strings"
)

// misplaced matches the parser's complaints about a token, which go on to list its grammar's symbols.
var misplaced = regexp.MustCompile(`(?s)^Syntax error: (?:extraneous|mismatched) input '(.*?)' expecting `)

// explain rewords those of cel-go's messages that leave a newcomer stuck.
func explain(message string) string {
	if found := misplaced.FindStringSubmatch(message); found != nil {
		return unexpected(found[1])
	}
	detail, syntax := strings.CutPrefix(message, "Syntax error: ")
	unknown, lexical := strings.CutPrefix(detail, "token recognition error at: '")
	switch {
	case strings.HasPrefix(message, "undeclared reference") && !strings.Contains(message, "did you mean"):
		return message + "; the variables are value, text, key, headers, timestamp, partition and offset"
	case lexical && strings.HasPrefix(unknown, "="):
		return "compare with ==, not ="
	case lexical && strings.IndexAny(unknown, `"'`) == 0:
		return "this string has no closing quote, or a bad escape"
	case lexical:
		return unexpected(strings.TrimSpace(strings.TrimSuffix(unknown, "'")))
	case strings.HasPrefix(detail, "no viable alternative"):
		return "a name or a value is missing here"
	case syntax:
		return strings.ReplaceAll(detail, "'<EOF>'", "the end")
	}
	return message
}

func unexpected(token string) string {
	switch strings.ToLower(token) {
	case "<eof>":
		return "the expression is unfinished"
	case "and", "or", "&", "|":
		return "join conditions with && or ||, not " + token
	}
	return "unexpected '" + token + "'"
}
