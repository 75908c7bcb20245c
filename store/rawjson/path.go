package rawjson

// AtDottedPath returns the value at a dotted path such as "user.id" in the compact JSON v. It
// returns nil if the value is missing or null. A member's name may itself contain dots, as in
// {"log.level":1}. If several members match, the last one wins, as in most JSON parsers.
func AtDottedPath(v []byte, path string, scratch *[]byte) (found []byte) {
	if v[0] != '{' {
		return nil
	}
	for quoted, member := range Members(v) {
		name := Unquote(quoted, scratch)
		if n := len(name); path == string(name) {
			found = member
		} else if n < len(path) && path[n] == '.' && path[:n] == string(name) {
			if inner := AtDottedPath(member, path[n+1:], scratch); inner != nil {
				found = inner
			}
		}
	}
	if found != nil && found[0] == 'n' {
		return nil
	}
	return found
}
