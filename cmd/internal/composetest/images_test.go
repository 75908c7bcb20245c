package composetest

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

// etcdImage builds a substitute for etcd's official image, from the etcd server's
// Go module, and returns the image's name.
func etcdImage(t *testing.T, project string) string {
	binary := filepath.Join(t.TempDir(), "etcd")
	must(t, testbed.Build(t.Context(), testbed.Etcd, binary))
	return importImage(t, project+"-etcd", map[string]string{"/usr/local/bin/etcd": binary}, `CMD ["/usr/local/bin/etcd"]`)
}

// builderImage builds a substitute for the golang image, and returns its name. The
// image has the toolchain, the downloaded modules and their compiled packages at
// the same paths as this machine, so a build inside it needs no network and
// compiles only this module.
func builderImage(t *testing.T, project string) string {
	goroot, modules, cache := run(t, "go", "env", "GOROOT"), run(t, "go", "env", "GOMODCACHE"), run(t, "go", "env", "GOCACHE")
	var paths []string
	for _, part := range []string{"bin/go", "pkg/tool", "pkg/include", "src", "lib", "go.env", "VERSION"} {
		paths = append(paths, filepath.Join(goroot, part))
	}
	paths = append(paths, downloads(t, modules)...)
	compiled := strings.Split(run(t, "go", "list", "-deps", "-export", "-f", "{{.Export}}", testbed.Millrace), "\n")
	paths = slices.Concat(paths, compiled, cacheEntriesOf(t, cache, compiled))

	files := map[string]string{"/etc/ssl/certs/ca-certificates.crt": os.DevNull}
	for _, path := range paths {
		files[path] = path
	}
	// The volume keeps the unpacked modules out of the layers, which Docker
	// compares file by file after every step.
	return importImage(t, project+"-builder", files, "VOLUME "+modules,
		"ENV PATH="+filepath.Join(goroot, "bin"), "ENV GOMODCACHE="+modules, "ENV GOCACHE="+cache, "ENV GOPROXY=off", "ENV TMPDIR=/")
}

// cacheEntriesOf returns the files of the build cache's index that lead to the given outputs. A much used
// cache has many times as many, and Docker looks at every file of an image at each step.
func cacheEntriesOf(t *testing.T, cache string, outputs []string) []string {
	wanted := map[string]bool{}
	for _, output := range outputs {
		wanted[strings.TrimSuffix(filepath.Base(output), "-d")] = true
	}
	entries, err := filepath.Glob(filepath.Join(cache, "*", "*-a"))
	must(t, err)
	return slices.DeleteFunc(entries, func(entry string) bool {
		// An entry has a version, the id of an action, and the id of its output. One that cannot be read is left out.
		text, _ := os.ReadFile(entry)
		fields := strings.Fields(string(text))
		return len(fields) < 3 || !wanted[fields[2]]
	})
}

// downloads lists the module cache's files from which "go mod download" can
// unpack every module that the repository needs.
func downloads(t *testing.T, cache string) (paths []string) {
	decoder := json.NewDecoder(strings.NewReader(run(t, "go", "mod", "download", "-json")))
	for decoder.More() {
		var module struct{ Info, Zip string }
		must(t, decoder.Decode(&module))
		paths = append(paths, module.Info, module.Zip, module.Zip+"hash")
	}
	// Loading the module graph also needs the go.mod files of unselected versions.
	must(t, filepath.WalkDir(filepath.Join(cache, "cache", "download"), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".mod") {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// importImage creates a single-layer Docker image, which is removed when the test
// ends. files maps paths in the image to files or folders on this machine.
func importImage(t *testing.T, name string, files map[string]string, instructions ...string) string {
	layer, err := os.Create(filepath.Join(t.TempDir(), "layer.tar"))
	must(t, err)
	archive := tar.NewWriter(layer)
	for to, from := range files {
		must(t, addTree(archive, to, from))
	}
	must(t, errors.Join(archive.Close(), layer.Close()))

	command := []string{"docker", "import", "--change", "LABEL millrace.test=" + name}
	for _, instruction := range instructions {
		command = append(command, "--change", instruction)
	}
	run(t, append(command, layer.Name(), name)...)
	t.Cleanup(func() { removeImage(t, name) })
	return name
}

// removeImage removes the image and the untagged build stages derived from it.
func removeImage(t *testing.T, name string) {
	stages := strings.Fields(run(t, "docker", "images", "--quiet", "--filter", "dangling=true", "--filter", "label=millrace.test="+name))
	run(t, append(append([]string{"docker", "rmi"}, stages...), name)...)
}

// addTree adds the file or folder from to the archive under the name to. It skips
// testdata and cmd folders and _test.go files, and does nothing if from is empty.
func addTree(archive *tar.Writer, to, from string) error {
	if from == "" {
		return nil
	}
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		content, err := os.ReadFile(from)
		if err != nil {
			return err
		}
		header := &tar.Header{Name: strings.TrimPrefix(to, "/"), Mode: int64(info.Mode().Perm()), Size: int64(len(content)), ModTime: info.ModTime()}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err = archive.Write(content)
		return err
	}
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		if name := entry.Name(); name != "testdata" && name != "cmd" && !strings.HasSuffix(name, "_test.go") {
			err = errors.Join(err, addTree(archive, filepath.Join(to, name), filepath.Join(from, name)))
		}
	}
	return err
}
