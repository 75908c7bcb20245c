package access

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// Keyring holds the tokens of a token file as of the last time it was read. It is safe for
// concurrent use.
type Keyring struct {
	path      string
	reloading sync.Mutex
	keys      atomic.Pointer[map[secretDigest]*Key]
}

// Key is a token in a Keyring. It is immutable: a reload that changes the token makes a new
// Key.
type Key struct {
	Token
	valid  context.Context
	revoke context.CancelFunc
}

// OnRevoke calls f in a new goroutine when a reload removes the token or changes its grants.
// Calling stop cancels that.
func (k *Key) OnRevoke(f func()) (stop func() bool) { return context.AfterFunc(k.valid, f) }

// Open reads a file of tokens.
func Open(path string) (*Keyring, error) {
	k := &Keyring{path: path}
	k.keys.Store(&map[secretDigest]*Key{})
	if _, err := k.Reload(); err != nil {
		return nil, err
	}
	return k, nil
}

// Reload reads the file again and returns the number of tokens in it. If it fails, the
// previous tokens stay in use.
func (k *Keyring) Reload() (tokens int, err error) {
	k.reloading.Lock()
	defer k.reloading.Unlock()
	entries, err := readTokenFile(k.path)
	if err != nil {
		return 0, err
	}
	before, after := *k.keys.Load(), make(map[secretDigest]*Key, len(entries))
	for _, e := range entries {
		key := before[e.SHA256]
		if key == nil || key.Name != e.Name || !slices.EqualFunc(key.Allow, e.Allow, func(a, b Grant) bool { return a.text == b.text }) {
			key = &Key{Token: e.Token}
			key.valid, key.revoke = context.WithCancel(context.Background())
		}
		after[e.SHA256] = key
	}
	k.keys.Store(&after)
	for hash, key := range before {
		if after[hash] != key {
			key.revoke()
		}
	}
	return len(after), nil
}

// Find returns the key that has this secret, or nil. It compares hashes, so the time that it
// takes reveals nothing about the stored secrets.
func (k *Keyring) Find(secret string) *Key { return (*k.keys.Load())[digestOf(secret)] }
