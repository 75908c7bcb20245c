package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	// Git must not read the user's configuration or use the network.
	isolated := []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_ALLOW_PROTOCOL=file"}
	output, err := manual.Shell{Dir: dir, Env: isolated}.Run(t.Context(), script, env...)
	must(t, err)
	return output
}

// taggedCopy commits the working tree to a new repository, and tags the commit
// with a random version that cannot be in any module cache yet.
func taggedCopy(t *testing.T) (repository, version string) {
	manual.SkipUnlessInstalled(t, "git", "tar", "curl")
	repository, version = t.TempDir(), "v0.0.1-test"+strings.ToLower(rand.Text())
	shell(t, "../../..", `
		git init --quiet "$TO"
		git --git-dir "$TO/.git" add --all
		cd "$TO"
		git -c user.name=test -c user.email=test@example.invalid commit --quiet --message test
		git tag "$VERSION"
		git reset --quiet --hard`, "TO="+repository, "VERSION="+version)
	return repository, version
}

// checkInstalled checks an installed binary's version, starts it in an empty
// folder, and runs the README's quick start against it.
func checkInstalled(t *testing.T, binary, version, repository string) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir := t.TempDir()
	t.Chdir(dir)
	if got := shell(t, dir, `"$BINARY" version`, "BINARY="+binary); !strings.HasPrefix(got, "millrace "+version+" ") {
		t.Errorf("got %q, want version %s", got, version)
	}
	c, err := testbed.Start(ctx, testbed.Options{Millrace: binary, Dir: dir, Brokers: 1})
	must(t, err)
	defer func() { must(t, c.Close()) }()
	manual.CheckQuickStart(ctx, t, filepath.Join(repository, "README.md"), c.Broker(1).URL)
	shell(t, dir, `for page in / /docs /openapi.json; do curl -fsS --noproxy '*' -o page "$URL$page"; done`, "URL="+c.Broker(1).URL)
}

const installPage = "../../../docs/guides/install.md"

func TestTheBinaryOfAnArchiveRunsTheReadme(t *testing.T) {
	manual.SkipIfShort(t, "builds the binary from a fresh clone")
	manual.SkipUnlessInstalled(t, "sha256sum", "install")
	repository, version := taggedCopy(t)
	// The test omits -trimpath, because that flag would recompile every dependency.
	r := release{repository: repository, out: t.TempDir(), targets: []platform{{runtime.GOOS, runtime.GOARCH}}}
	must(t, r.buildAll(t.Context()))
	if err := r.buildAll(t.Context()); err == nil {
		t.Error("a release overwrites another")
	}

	prefix := t.TempDir()
	must(t, os.Mkdir(filepath.Join(prefix, "bin"), 0o700))
	shell(t, r.out, manual.CodeBlocksUnder(t, installPage, "From an archive", 1)[0], "VERSION="+version, "SYSTEM="+runtime.GOOS+"-"+runtime.GOARCH, "PREFIX="+prefix)
	checkInstalled(t, filepath.Join(prefix, "bin", "millrace"), version, repository)
}

func TestTheBinaryFromAGitURLRunsTheReadme(t *testing.T) {
	manual.SkipIfShort(t, "builds the binary from a fresh clone")
	repository, version := taggedCopy(t)
	// Download the dependencies into the usual module cache. The install then needs
	// no network, and reuses the packages already in the build cache.
	shell(t, repository, "go list -deps ./cmd/millrace")
	cache := strings.TrimSpace(shell(t, ".", "go env GOMODCACHE"))
	t.Cleanup(func() { removeFromModuleCache(t, cache, version) })
	bin := t.TempDir()
	shell(t, bin, manual.CodeBlocksUnder(t, installPage, "From a git URL", 1)[0],
		"REPOSITORY=file://"+repository, "VERSION="+version, "GOBIN="+bin, "GOPROXY=off", "GOSUMDB=off")
	checkInstalled(t, filepath.Join(bin, "millrace"), version, repository)
}

// removeFromModuleCache deletes a version of this module from the module cache. It
// also deletes the go command's cached clone of the repository, where the test's
// tag could later be mistaken for the latest release.
func removeFromModuleCache(t *testing.T, cache, version string) {
	const module = "github.com/millrace-mq/millrace"
	paths, err := filepath.Glob(filepath.Join(cache, "cache", "download", module, "@v", version+".*"))
	must(t, err)
	clones, err := filepath.Glob(filepath.Join(cache, "cache", "vcs", "*.info"))
	must(t, err)
	for _, info := range clones {
		if origin, _ := os.ReadFile(info); bytes.HasSuffix(origin, []byte("https://"+module)) {
			paths = append(paths, info, strings.TrimSuffix(info, ".info"))
		}
	}
	source := filepath.Join(cache, module+"@"+version)
	_ = filepath.WalkDir(source, func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, 0o700) }) // absent if the install failed
	for _, path := range append(paths, source) {
		must(t, os.RemoveAll(path))
	}
}

func TestAnArchiveDoesNotDependOnFileTimesOrModes(t *testing.T) {
	packed := func(script string) []byte {
		dir := t.TempDir()
		shell(t, dir, script)
		archive, err := packArchive("folder", filepath.Join(dir, "binary"), dir, time.Unix(1e9, 0))
		must(t, err)
		return archive
	}
	one := packed("mkdir docs; for f in binary README.md docs/a docs/b; do echo $f > $f; done")
	other := packed("umask 077; mkdir docs; for f in docs/b docs/a README.md binary; do echo $f > $f; touch -t 200001010000 $f; done")
	if !bytes.Equal(one, other) {
		t.Error("the archives differ")
	}
}

func TestTheDocumentedUnitIsValid(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("systemd is for Linux")
	}
	manual.SkipUnlessInstalled(t, "systemd-analyze")
	dir := t.TempDir()
	// systemd-analyze requires the programs in the unit to exist, so the test binary
	// is substituted for them.
	unit := strings.NewReplacer("/usr/local/bin/millrace", os.Args[0], "/bin/kill", os.Args[0]).Replace(manual.CodeBlocksUnder(t, installPage, "As a systemd service", 2)[0])
	must(t, os.WriteFile(filepath.Join(dir, "millrace.service"), []byte(unit), 0o644))
	if warnings := shell(t, dir, "systemd-analyze verify ./millrace.service"); strings.Contains(warnings, "millrace.service") {
		t.Error(warnings)
	}
}
