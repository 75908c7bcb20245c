// Package backup defines the file format of exported metadata, and restores a cluster from such
// a file.
//
// The file may be older or newer than the data folders. A restore therefore takes settings from
// the file, and everything about records from the logs. No broker joins until every broker has
// reported which logs it holds. See reconcile. A recovery first takes the settings from the newest
// copy of the metadata in the data folders. See Rebuild.
package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const (
	formatName   = "millrace-metadata"
	maxFileBytes = 64 << 20
)

var errTooLarge = fmt.Errorf("a file of metadata is at most %d MiB", maxFileBytes>>20)

// File is the contents of a metadata export.
type File struct {
	ExportedAt time.Time `json:"exported_at"`
	meta.Snapshot
	// KeepRetention is set at import to keep the exported retention settings, even if they
	// delete records at once.
	KeepRetention bool `json:"keep_retention,omitzero"`
	// Recovery is set if the contents may lack changes that no log shows.
	Recovery *Recovery `json:"recovery,omitzero"`
	// Rebuild is set, together with Recovery, in a file that a recovery has staged. No export has it.
	Rebuild *Rebuild `json:"rebuild,omitzero"`
}

type header struct {
	Format string `json:"format"`
	// Version is the feature level of the exported cluster. A release refuses a file above the level that it supports.
	Version meta.Level `json:"version"`
}

type document struct {
	header
	File
}

// Encode returns the file's text.
func (f File) Encode() ([]byte, error) {
	text, err := json.Marshal(document{header{formatName, f.Level}, f},
		json.Deterministic(true), jsontext.WithIndent("\t"), jsontext.AllowInvalidUTF8(true))
	if len(text) >= maxFileBytes {
		return nil, errTooLarge
	}
	return append(text, '\n'), err
}

// Decode parses a file. It checks only the syntax and the version; call Check to validate the
// contents.
func Decode(r io.Reader) (File, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return File{}, err
	} else if len(text) > maxFileBytes {
		return File{}, errTooLarge
	}
	// The header is read first, since a later version may have other fields.
	var d document
	switch err := json.Unmarshal(text, &d.header); {
	case err != nil:
		return File{}, describeDecodeError(err, text)
	case d.Format != formatName:
		return File{}, fmt.Errorf(`it lacks "format": %q, so it is not from millrace metadata export`, formatName)
	case d.Version < meta.Level1 || d.Version > meta.SupportedLevel:
		return File{}, fmt.Errorf(`it has "version": %d, and this version of Millrace reads versions 1 to %d`, d.Version, meta.SupportedLevel)
	}
	if err := json.Unmarshal(text, &d, json.RejectUnknownMembers(true)); err != nil {
		return File{}, describeDecodeError(err, text)
	}
	d.Level = d.Version
	return d.File, nil
}

// describeDecodeError turns a JSON decoding error into one that gives the line number and the cause.
func describeDecodeError(err error, text []byte) error {
	offset, cause := int64(0), "it is not the JSON object that millrace metadata export writes"
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset, cause = syntax.ByteOffset, fmt.Sprintf("not valid JSON: %v", syntax.Err)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			cause = "the file is cut short"
		}
	} else if mismatch, ok := errors.AsType[*json.SemanticError](err); ok && mismatch.JSONPointer != "" {
		offset, cause = mismatch.ByteOffset, fmt.Sprintf("%s has the wrong type, or is out of range", mismatch.JSONPointer)
		if errors.Is(err, json.ErrUnknownName) {
			cause = fmt.Sprintf("unknown field %s", mismatch.JSONPointer)
		} else if mismatch.JSONPointer == "/exported_at" {
			cause = "exported_at must be a time such as 2026-01-02T15:04:05Z"
		}
	}
	return fmt.Errorf("line %d: %s", 1+bytes.Count(text[:min(int(offset), len(text))], []byte{'\n'}), cause)
}
