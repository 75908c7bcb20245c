package pages

import (
	"io/fs"
	"net/http"
	"sync"

	swaggerui "github.com/swaggo/files/v2"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/spec"
)

// DocsPolicy is the Content-Security-Policy of /docs. The page may load from and call only
// this broker. Inline styles and data URLs are allowed because Swagger UI needs them.
const DocsPolicy = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"

// docsFiles lists every file that the page at /docs loads.
var docsFiles = map[string]struct {
	from        fs.FS
	contentType string
}{
	"swagger-ui.css":       {swaggerui.FS, "text/css; charset=utf-8"},
	"swagger-ui-bundle.js": {swaggerui.FS, "text/javascript; charset=utf-8"},
	"favicon-32x32.png":    {swaggerui.FS, "image/png"},
	"start.js":             {spec.Files, "text/javascript; charset=utf-8"},
}

// Spec serves the OpenAPI description.
func Spec(w http.ResponseWriter, r *http.Request) error {
	return serveFile(w, r, spec.Files, "openapi.json", endpoint.TypeJSON)
}

// DocsPage serves the page that displays the OpenAPI description with Swagger UI.
func DocsPage(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Security-Policy", DocsPolicy)
	return serveFile(w, r, spec.Files, "docs.html", "text/html; charset=utf-8")
}

// DocsFile serves one of the files that DocsPage loads.
func DocsFile(w http.ResponseWriter, r *http.Request) error {
	name := endpoint.PathValue(r, "file")
	file, ok := docsFiles[name]
	if !ok {
		return endpoint.NoRoute(w, r)
	}
	return serveFile(w, r, file.from, name, file.contentType)
}

// fileContents caches the embedded files by name, so that requests do not each make a copy.
var fileContents sync.Map

func serveFile(w http.ResponseWriter, r *http.Request, from fs.FS, name, contentType string) error {
	content, known := fileContents.Load(name)
	if !known {
		data, err := fs.ReadFile(from, name)
		if err != nil {
			return err
		}
		content, _ = fileContents.LoadOrStore(name, data)
	}
	endpoint.WriteBody(w, r, http.StatusOK, contentType, content.([]byte))
	return nil
}

// RedirectTo returns a handler that redirects to a relative URL. http.Redirect would make the
// URL absolute, which breaks behind a proxy that adds a path prefix.
func RedirectTo(target string) endpoint.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		w.Header().Set("Location", target)
		endpoint.WriteBody(w, r, http.StatusFound, endpoint.TypeText, nil)
		return nil
	}
}
