package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/millrace-mq/millrace/cluster"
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
}

func (c *metadataExportCmd) Run(ctx context.Context) error {
	etcd, err := c.etcdConfig()
	if err != nil {
		return err
	}
	metadata, err := cluster.ExportMetadata(ctx, etcd, c.Data)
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
		printToStderr("exported %v from %s", metadata, c.description())
	}
	return err
}

// replaceFileAtomically replaces the file at path with text, and syncs the file
// and its folder. A failed write leaves an existing file unchanged.
func replaceFileAtomically(path string, text []byte) error {
	if old, err := os.Lstat(path); err == nil && !old.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; give - for standard output", path)
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close() //nolint:errcheck // the folder is opened only to sync it
	temp, err := os.CreateTemp(folder.Name(), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = temp.Write(text)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return folder.Sync()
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
