package main

import (
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

const checksumsName = "SHA256SUMS"

type platform struct{ os, arch string }

// release says what to build, and where to put it.
type release struct {
	repository, out string
	targets         []platform
	flags           []string // extra arguments for "go build"
}

// buildAll builds an archive for every target. It builds from a fresh clone, so
// uncommitted files cannot affect the result. It writes the checksum file last, so
// a folder that has that file is complete.
func (r release) buildAll(ctx context.Context) (err error) {
	if entries, _ := os.ReadDir(r.out); len(entries) > 0 {
		return fmt.Errorf("%s is not empty; remove it or name another folder", r.out)
	}
	work, err := os.MkdirTemp("", "millrace-release")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	source := filepath.Join(work, "source")
	if err := runCommand(exec.CommandContext(ctx, "git", "clone", "--quiet", "--config", "core.autocrlf=false", r.repository, source)); err != nil {
		return err
	}
	if err := os.MkdirAll(r.out, 0o755); err != nil {
		return err
	}
	var checksums []byte
	for _, t := range r.targets {
		name, archive, err := r.buildArchive(ctx, source, filepath.Join(work, "millrace"), t)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(r.out, name), archive, 0o644); err != nil {
			return err
		}
		log.Println(filepath.Join(r.out, name))
		checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(archive), name)
	}
	return os.WriteFile(filepath.Join(r.out, checksumsName), checksums, 0o644)
}

// buildArchive returns one target's archive. The toolchain stamps the version: the
// commit's tag, or else a pseudo-version with its time and hash.
func (r release) buildArchive(ctx context.Context, source, binary string, t platform) (name string, archive []byte, err error) {
	args := slices.Concat([]string{"build", "-buildvcs=true", "-ldflags=-s -w", "-o", binary}, r.flags, []string{"./cmd/millrace"})
	build := exec.CommandContext(ctx, "go", args...)
	build.Dir = source
	build.Env = append(build.Environ(), "GOOS="+t.os, "GOARCH="+t.arch,
		// These variables override any Go settings in the caller's environment.
		"CGO_ENABLED=0", "GOFLAGS=-mod=readonly", "GOWORK=off", "GOAMD64=v1", "GOARM64=v8.0")
	if err := runCommand(build); err != nil {
		return "", nil, err
	}
	version, committed, err := readVersionStamp(binary)
	if err != nil {
		return "", nil, err
	}
	folder := fmt.Sprintf("millrace-%s-%s-%s", version, t.os, t.arch)
	archive, err = packArchive(folder, binary, source, committed)
	return folder + ".tar.gz", archive, err
}

func readVersionStamp(binary string) (version string, committed time.Time, err error) {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return "", committed, err
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.time" {
			committed, err = time.Parse(time.RFC3339, setting.Value)
			return info.Main.Version, committed, err
		}
	}
	return "", committed, errors.New("the toolchain stamped no commit into the binary")
}

func runCommand(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
