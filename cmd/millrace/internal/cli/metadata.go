package cli

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/internal/durable"
	"github.com/millrace-mq/millrace/openapi/client"
)

type metadataCmd struct {
	Export metadataExportCmd `cmd:"" help:"Save topics, placement and group offsets to a file."`
	Import metadataImportCmd `cmd:"" help:"Put an export into an etcd that holds no cluster."`
}

// metadataLocationFlags holds the flags that select where the metadata is stored: in an
// external etcd, or in the embedded etcd of a data folder.
type metadataLocationFlags struct {
	Data string `default:"./data" help:"Data folder of a stopped broker with etcd embedded; not used with --etcd."`
	etcdFlags
}

// Validate rejects invalid flags. The command-line parser, kong, calls it before Run.
func (h *metadataLocationFlags) Validate() error { return h.checkEtcdFlags() }

func (h *metadataLocationFlags) description() string {
	if len(h.Etcd) == 0 {
		return "the etcd embedded in " + h.Data
	}
	return h.EtcdPrefix + " at " + h.Etcd[0]
}

type metadataExportCmd struct {
	File string `arg:"" help:"File to write, or - for standard output."`
	metadataLocationFlags
	Online bool     `group:"A running broker" help:"Export through a running broker, instead of from --data or --etcd."`
	URL    []string `group:"A running broker" default:"http://127.0.0.1:8470" placeholder:"URL" help:"Brokers, tried in turn."`
	Token  string   `group:"A running broker" help:"The secret of a token with admin:*; best given as a variable."`
	TLSCA  caFile   `group:"A running broker" name:"tls-ca" placeholder:"FILE" help:"Certificates that vouch for the brokers. Default: the system's."`
}

// export returns the metadata, and says where it came from.
func (c *metadataExportCmd) export(ctx context.Context) (_ cluster.Metadata, source string, _ error) {
	if c.Online {
		metadata, err := c.exportThroughBroker(ctx)
		return metadata, "the running cluster", err
	}
	etcd, err := c.etcdConfig()
	if err != nil {
		return cluster.Metadata{}, "", err
	}
	metadata, err := cluster.ExportMetadata(ctx, etcd, c.Data)
	return metadata, c.description(), err
}

func (c *metadataExportCmd) exportThroughBroker(ctx context.Context) (cluster.Metadata, error) {
	api, err := client.New(client.Config{URLs: c.URL, Token: c.Token, RootCAs: c.TLSCA.pool})
	if err != nil {
		return cluster.Metadata{}, err
	}
	text, err := api.ExportMetadata(ctx)
	if err != nil {
		return cluster.Metadata{}, err
	}
	return cluster.ReadMetadata(bytes.NewReader(text))
}

func (c *metadataExportCmd) Run(ctx context.Context) error {
	metadata, source, err := c.export(ctx)
	if err != nil {
		return err
	}
	text, err := metadata.Encode()
	if err != nil {
		return err
	}
	if c.File == "-" {
		_, err = os.Stdout.Write(text)
	} else {
		err = replaceFileAtomically(c.File, text)
	}
	if err == nil {
		printToStderr("exported %v from %s", metadata, source)
	}
	return err
}

// replaceFileAtomically replaces the file at path with text, and syncs the file
// and its folder. A failed write leaves an existing file unchanged.
func replaceFileAtomically(path string, text []byte) error {
	if old, err := os.Lstat(path); err == nil && !old.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; give - for standard output", path)
	}
	return durable.ReplaceFile(path, text, nil)
}

type metadataImportCmd struct {
	File string `arg:"" help:"File to read, or - for standard input."`
	metadataLocationFlags
	KeepRetention bool `help:"Apply each topic's retention as exported, even where it deletes records at once or the logs are newer than the file."`
}

func (c *metadataImportCmd) Run(ctx context.Context) (err error) {
	etcd, err := c.etcdConfig()
	if err != nil {
		return err
	}
	input := os.Stdin
	if c.File != "-" {
		if input, err = os.Open(c.File); err != nil {
			return err
		}
		defer input.Close() //nolint:errcheck // the file is only read
	}
	metadata, err := cluster.ReadMetadata(input)
	if err != nil {
		return fmt.Errorf("%s: %w", input.Name(), err)
	}
	if err := metadata.Import(ctx, etcd, c.Data, c.KeepRetention); err != nil {
		return err
	}
	printToStderr("imported %v into %s; it takes effect once all of its brokers have started", metadata, c.description())
	return nil
}
