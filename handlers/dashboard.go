package handlers

import (
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// dashboardPolicy lets the page load from and call this broker only, with no
// inline script or style, and no way to turn text into markup.
const dashboardPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// dashboardTypes does not come from package mime, which asks the host's tables.
var dashboardTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

func (s *Server) serveDashboard(w http.ResponseWriter, r *http.Request) error {
	if s.config.Dashboard == nil {
		return redirectTo("docs")(w, r)
	}
	return s.serveDashboardFile(w, r, "index.html")
}

func (s *Server) serveAsset(w http.ResponseWriter, r *http.Request) error {
	switch name := pathValue(r, "*"); {
	case s.config.Dashboard == nil:
		return noRoute(w, r)
	case name == "access.json": // so that the page can ask for a token without first being refused
		w.Header().Set("Cache-Control", "no-store")
		return writeDocument(w, r, http.StatusOK, map[string]bool{"tokens": s.config.Tokens != nil})
	default:
		return s.serveDashboardFile(w, r, "assets/"+name)
	}
}

// serveDashboardFile has browsers ask again at each use, so that an upgraded
// broker's modules never meet an older one's.
func (s *Server) serveDashboardFile(w http.ResponseWriter, r *http.Request, name string) error {
	content, err := fs.ReadFile(s.config.Dashboard, name)
	if err != nil {
		return noRoute(w, r)
	}
	tag := fmt.Sprintf(`"%016x"`, xxhash.Sum64(content))
	w.Header().Set("ETag", "W/"+tag) // weak, since the body may be compressed
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("Content-Security-Policy", dashboardPolicy)
	if strings.Contains(r.Header.Get("If-None-Match"), tag) {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	writeBody(w, r, http.StatusOK, dashboardTypes[path.Ext(name)], content)
	return nil
}
