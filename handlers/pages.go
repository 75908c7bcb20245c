package handlers

import (
	"io/fs"
	"net/http"
	"sync"

	swaggerui "github.com/swaggo/files/v2"

	"github.com/millrace-mq/millrace/handlers/internal/spec"
)

// docsPolicy lets the page load from and call this broker only. Swagger UI
// sets inline styles, and has its icons in data URLs.
const docsPolicy = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"

// docsFiles are all that the page loads.
var docsFiles = map[string]struct {
	from        fs.FS
	contentType string
}{
	"swagger-ui.css":       {swaggerui.FS, "text/css; charset=utf-8"},
	"swagger-ui-bundle.js": {swaggerui.FS, "text/javascript; charset=utf-8"},
	"favicon-32x32.png":    {swaggerui.FS, "image/png"},
	"start.js":             {spec.Files, "text/javascript; charset=utf-8"},
}

func (s *Server) pageRoutes() []route {
	return []route{
		{http.MethodGet, "/", anyone, s.serveDashboard},
		{http.MethodGet, "/assets/*", anyone, s.serveAsset},
		{http.MethodGet, "/openapi.json", anyone, serveSpec},
		{http.MethodGet, "/docs", anyone, serveDocsPage},
		{http.MethodGet, "/docs/", anyone, redirectTo("../docs")},
		{http.MethodGet, "/docs/{file}", anyone, serveDocsFile},
	}
}

func serveSpec(w http.ResponseWriter, r *http.Request) error {
	return serveFile(w, r, spec.Files, "openapi.json", typeJSON)
}

func serveDocsPage(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Security-Policy", docsPolicy)
	return serveFile(w, r, spec.Files, "docs.html", "text/html; charset=utf-8")
}

func serveDocsFile(w http.ResponseWriter, r *http.Request) error {
	name := pathValue(r, "file")
	file, ok := docsFiles[name]
	if !ok {
		return noRoute(w, r)
	}
	return serveFile(w, r, file.from, name, file.contentType)
}

// fileContents has one copy of each embedded file, by name, for all who read it.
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
	writeBody(w, r, http.StatusOK, contentType, content.([]byte))
	return nil
}

// redirectTo keeps its target relative, as http.Redirect would not, so that it
// also holds behind a proxy that adds a path.
func redirectTo(target string) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		w.Header().Set("Location", target)
		writeBody(w, r, http.StatusFound, typeText, nil)
		return nil
	}
}
