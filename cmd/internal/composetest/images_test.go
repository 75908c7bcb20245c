package composetest

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

// etcdImage stands in for etcd's official image, with the same server built
// from its Go module.
func etcdImage(t *testing.T, project string) string {
	binary := filepath.Join(t.TempDir(), "etcd")
	must(t, testbed.Build(t.Context(), testbed.Etcd, binary))
	return importImage(t, project+"-etcd", map[string]string{"/usr/local/bin/etcd": binary}, `CMD ["/usr/local/bin/etcd"]`)
}

// builderImage stands in for the golang image. The toolchain, the downloaded
// modules and their compiled packages lie where they lie here, so the build
// inside needs no network and compiles only this module.
func builderImage(t *testing.T, project string) string {
	goroot, modules, cache := run(t, "go", "env", "GOROOT"), run(t, "go", "env", "GOMODCACHE"), run(t, "go", "env", "GOCACHE")
	var paths []string
	for _, part := range []string{"bin/go", "pkg/tool", "pkg/include", "src", "lib", "go.env", "VERSION"} {
		paths = append(paths, filepath.Join(goroot, part))
	}
	paths = append(paths, downloads(t, modules)...)
	paths = append(paths, strings.Split(run(t, "go", "list", "-deps", "-export", "-f", "{{.Export}}", testbed.Millrace), "\n")...)
	cacheIndex, err := filepath.Glob(filepath.Join(cache, "*", "*-a"))
	must(t, err)

	files := map[string]string{"/etc/ssl/certs/ca-certificates.crt": os.DevNull}
	for _, path := range append(paths, cacheIndex...) {
		files[path] = path
	}
	// The volume keeps the unpacked modules out of the layers, which Docker
	// compares file by file after every step.
	return importImage(t, project+"-builder", files, "VOLUME "+modules,
		"ENV PATH="+filepath.Join(goroot, "bin"), "ENV GOMODCACHE="+modules, "ENV GOCACHE="+cache, "ENV GOPROXY=off", "ENV TMPDIR=/")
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
	// The module graph also takes the go.mod files of versions that are not used.
	must(t, filepath.WalkDir(filepath.Join(cache, "cache", "download"), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".mod") {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// importImage makes an image of one layer. files maps paths in the image to
// files or folders here.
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

// removeImage also removes the untagged build stages that stand on the image.
func removeImage(t *testing.T, name string) {
	stages := strings.Fields(run(t, "docker", "images", "--quiet", "--filter", "dangling=true", "--filter", "label=millrace.test="+name))
	run(t, append(append([]string{"docker", "rmi"}, stages...), name)...)
}

// addTree leaves out the sources of tests and commands, and takes "" for no file.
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
