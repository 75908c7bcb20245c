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

// DashboardPolicy lets the page load from and call this broker only, with no
// inline script or style, and no way to turn text into markup.
const DashboardPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// dashboardTypes does not come from package mime, which asks the host's tables.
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
	case name == "access.json": // so that the page can ask for a token without first being refused
		w.Header().Set("Cache-Control", "no-store")
		return endpoint.WriteDocument(w, r, http.StatusOK, map[string]bool{"tokens": a.Tokens != nil})
	default:
		return a.serveDashboardFile(w, r, "assets/"+name)
	}
}

// serveDashboardFile has browsers ask again at each use, so that an upgraded
// broker's modules never meet an older one's.
func (a *API) serveDashboardFile(w http.ResponseWriter, r *http.Request, name string) error {
	content, err := fs.ReadFile(a.Files, name)
	if err != nil {
		return endpoint.NoRoute(w, r)
	}
	tag := fmt.Sprintf(`"%016x"`, xxhash.Sum64(content))
	w.Header().Set("ETag", "W/"+tag) // weak, since the body may be compressed
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("Content-Security-Policy", DashboardPolicy)
	if strings.Contains(r.Header.Get("If-None-Match"), tag) {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	endpoint.WriteBody(w, r, http.StatusOK, dashboardTypes[path.Ext(name)], content)
	return nil
}
