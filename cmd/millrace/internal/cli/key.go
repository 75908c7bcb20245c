package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/openapi/client"
)

// maxStdinValueBytes is the highest max_record_bytes that a topic can have.
const maxStdinValueBytes = 64 << 20

type keyCmd struct {
	Get    keyGetCmd    `cmd:"" help:"Print a key's value."`
	Put    keyPutCmd    `cmd:"" help:"Set a key's value."`
	Delete keyDeleteCmd `cmd:"" help:"Delete a key."`
}

// exactArg is an argument that keeps its bytes. Kong passes an ordinary string through JSON, which
// replaces the bytes that are not UTF-8.
type exactArg string

// Decode implements kong.MapperValue.
func (a *exactArg) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("text")
	*a = exactArg(token.String())
	return err
}

// keyArg holds the arguments that all key commands start with.
type keyArg struct {
	topicArg
	Key    exactArg `arg:"" help:"The key."`
	Base64 bool     `name:"base64" env:"MILLRACE_BASE64" help:"The key is given in base64, as records show key_base64."`
}

func (a *keyArg) keyBytes() (string, error) {
	if !a.Base64 {
		return string(a.Key), nil
	}
	key, err := base64.StdEncoding.DecodeString(string(a.Key))
	if err != nil {
		return "", fmt.Errorf("with --base64, the key must be standard base64 with padding: %w", err)
	}
	return string(key), nil
}

// etagFlag is a flag value for an ETag, with or without its quotes.
type etagFlag string

func (e *etagFlag) UnmarshalText(text []byte) error {
	switch *e = etagFlag(text); {
	case len(text) == 0: // A script whose variable is unset must not write without its condition.
		return errors.New("the ETag is empty")
	case *e != client.AnyETag && !strings.Contains(string(text), `"`):
		*e = `"` + *e + `"`
	}
	return nil
}

type keyGetCmd struct {
	keyArg
	Raw         bool             `help:"Print a string without quotes, and a binary value byte for byte."`
	Wait        positiveDuration `placeholder:"DURATION" help:"How long to wait for the key to have a value or, with --if-none-match, to change."`
	IfNoneMatch etagFlag         `placeholder:"ETAG" help:"Fail if the key still has this ETag, which --json shows."`
}

// Validate rejects invalid flags. The command-line parser, kong, calls it before Run.
func (c *keyGetCmd) Validate() error {
	if c.Raw && c.JSON {
		return errRawAndJSON
	}
	return c.topicArg.Validate()
}

func (c *keyGetCmd) Run(ctx context.Context) error {
	key, err := c.keyBytes()
	if err != nil {
		return err
	}
	record, err := c.client.WaitKey(ctx, c.Topic, key, string(c.IfNoneMatch), time.Duration(c.Wait))
	if err != nil {
		return err
	}
	printer := recordPrinter{out: bufio.NewWriter(os.Stdout), whole: c.JSON, raw: c.Raw}
	return cmp.Or(printer.print(record), printer.out.Flush())
}

// conditionFlags are the flags that make a write to a key conditional.
type conditionFlags struct {
	IfMatch     etagFlag `placeholder:"ETAG" help:"Write only if the key has this ETag; '*' stands for any."`
	IfNoneMatch etagFlag `placeholder:"ETAG" help:"Write only if the key does not have this ETag; with '*', only if it has no value."`
}

func (f conditionFlags) keyOptions() client.KeyOptions {
	return client.KeyOptions{IfMatch: string(f.IfMatch), IfNoneMatch: string(f.IfNoneMatch)}
}

// explainIfUncertain adds to the error of a write that it may have taken effect, if that is so.
func explainIfUncertain(err error) error {
	if errors.Is(err, client.ErrUncertain) {
		return fmt.Errorf("%w (the key may or may not have been written)", err)
	}
	return err
}

type keyPutCmd struct {
	keyArg
	Value  *exactArg `arg:"" optional:"" help:"The value. Default: standard input."`
	Format string    `default:"json" enum:"json,text,binary" help:"json: one JSON value; text: stored as a JSON string; binary: stored byte for byte."`
	conditionFlags
}

func (c *keyPutCmd) Run(ctx context.Context) error {
	key, err := c.keyBytes()
	if err != nil {
		return err
	}
	value, err := c.readValue()
	if err != nil {
		return err
	}
	options := c.keyOptions()
	options.Binary = c.Format == "binary"
	stored, err := c.client.PutKey(ctx, c.Topic, key, value, options)
	if err != nil {
		return explainIfUncertain(err)
	}
	return c.printJSONOrTable(stored, func(t *table) {
		t.addRow(fmt.Sprintf("stored at offset %d of partition %d, with the ETag %s", stored.Offset, stored.Partition, stored.ETag))
	})
}

// readValue returns the body of the request, from the argument or from standard input.
func (c *keyPutCmd) readValue() (value []byte, err error) {
	if c.Value != nil {
		value = []byte(*c.Value)
	} else if value, err = io.ReadAll(io.LimitReader(os.Stdin, maxStdinValueBytes+1)); err != nil {
		return nil, err
	} else if len(value) > maxStdinValueBytes {
		return nil, fmt.Errorf("the value is over %s, which no topic takes", bytesCell(maxStdinValueBytes))
	}
	if c.Format == "text" {
		if value, err = jsontext.AppendQuote(nil, value); err != nil {
			return nil, errors.New("the value is not valid UTF-8 text; convert it, or use --format binary")
		}
	}
	return value, nil
}

type keyDeleteCmd struct {
	keyArg
	conditionFlags
}

func (c *keyDeleteCmd) Run(ctx context.Context) error {
	key, err := c.keyBytes()
	if err == nil {
		err = c.client.DeleteKey(ctx, c.Topic, key, c.keyOptions())
	}
	if err != nil {
		return explainIfUncertain(err)
	}
	return c.printJSONOrTable(map[string]exactArg{"deleted": c.Key}, func(t *table) { t.addRow("deleted key " + c.Key) })
}
