package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace-mq/millrace/internal/durable"
)

// lockWait is how long a change to the token file waits for another change to finish.
const lockWait = 30 * time.Second

// List returns the tokens in a file, in the order in which they were created.
func List(path string) ([]Token, error) {
	entries, err := readTokenFile(path)
	tokens := make([]Token, len(entries))
	for i, e := range entries {
		tokens[i] = e.Token
	}
	return tokens, err
}

// Create adds a token to a file, and creates the file if it does not exist. It returns the
// token's secret after the file has been synced to disk.
func Create(ctx context.Context, path string, t Token) (secret string, err error) {
	if err := checkName(t.Name); err != nil {
		return "", err
	}
	secret = secretPrefix + rand.Text()
	err = editTokenFile(ctx, path, func(entries []tokenEntry) ([]tokenEntry, error) {
		entries = append(entries, tokenEntry{t, digestOf(secret)})
		return entries, validateEntries(entries)
	})
	if err != nil {
		return "", err
	}
	return secret, nil
}

// Revoke removes the token with the name from a file.
func Revoke(ctx context.Context, path, name string) error {
	_, missing := os.Stat(path)
	if err := cmp.Or(checkName(name), missing); err != nil {
		return err
	}
	return editTokenFile(ctx, path, func(entries []tokenEntry) ([]tokenEntry, error) {
		i := slices.IndexFunc(entries, func(e tokenEntry) bool { return e.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("%s has no token named %q", path, name)
		}
		return slices.Delete(entries, i, i+1), nil
	})
}

func readTokenFile(path string) ([]tokenEntry, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read from
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s: a file of tokens is at most %d bytes", path, maxFileBytes)
	}
	entries, err := parseTokenFile(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return entries, nil
}

// editTokenFile reads the token file, applies edit and writes the result. A missing file counts as
// empty. The lock is taken on the folder, because the file itself is replaced by every change.
func editTokenFile(ctx context.Context, path string, edit func([]tokenEntry) ([]tokenEntry, error)) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return fmt.Errorf("locking the folder of %s: %w", path, err)
	}
	defer lock.Close() //nolint:errcheck // nothing was written through it

	entries, err := readTokenFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if entries, err = edit(entries); err != nil {
		return err
	}
	text, err := encodeTokenFile(entries)
	if err != nil {
		return err
	}
	return durable.ReplaceFile(path, text, func(temp *os.File) error { return keepFileOwner(temp, path) })
}

// keepFileOwner gives the new file the owner of the old one when root makes the change, so that
// the broker's user can still read it.
func keepFileOwner(temp *os.File, path string) error {
	if old, err := os.Stat(path); err == nil && os.Geteuid() == 0 {
		owner := old.Sys().(*syscall.Stat_t)
		return temp.Chown(int(owner.Uid), int(owner.Gid))
	}
	return nil
}
