// Package pages serves the files that a browser loads: the dashboard, the
// OpenAPI description and the page that displays it.
package pages

import (
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
)

// API has the handlers of the dashboard's routes.
type API struct {
	*endpoint.Env
	// Files holds the dashboard's index.html and assets folder. It may be nil.
	Files fs.FS
}

// DashboardPolicy is the dashboard's Content-Security-Policy. The page may load from and call
// only this broker, may have no inline scripts or styles, and may not assign strings to
// innerHTML or similar properties.
const DashboardPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// dashboardTypes maps file extensions to media types. Package mime is not used, because its
// answers depend on the host's configuration.
var dashboardTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Dashboard serves the dashboard's page, or redirects to /docs if there is no dashboard.
func (a *API) Dashboard(w http.ResponseWriter, r *http.Request) error {
	if a.Files == nil {
		return RedirectTo("docs")(w, r)
	}
	return a.serveDashboardFile(w, r, "index.html")
}

// Asset serves one of the files that the dashboard's page loads.
func (a *API) Asset(w http.ResponseWriter, r *http.Request) error {
	switch name := endpoint.PathValue(r, "*"); {
	case a.Files == nil:
		return endpoint.NoRoute(w, r)
	// This tells the page whether to ask the user for a token before its first API call.
	case name == "access.json":
		w.Header().Set("Cache-Control", "no-store")
		return endpoint.WriteDocument(w, r, http.StatusOK, map[string]bool{"tokens": a.Tokens != nil})
	default:
		return a.serveDashboardFile(w, r, "assets/"+name)
	}
}

// serveDashboardFile serves a file with an ETag, and makes browsers revalidate it on every
// use. After an upgrade, a browser therefore never mixes cached old scripts with new ones.
func (a *API) serveDashboardFile(w http.ResponseWriter, r *http.Request, name string) error {
	content, err := fs.ReadFile(a.Files, name)
	if err != nil {
		return endpoint.NoRoute(w, r)
	}
	tag := fmt.Sprintf(`"%016x"`, xxhash.Sum64(content))
	w.Header().Set("ETag", "W/"+tag) // The tag is weak because the body may be compressed.
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("Content-Security-Policy", DashboardPolicy)
	if strings.Contains(r.Header.Get("If-None-Match"), tag) {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	endpoint.WriteBody(w, r, http.StatusOK, dashboardTypes[path.Ext(name)], content)
	return nil
}
