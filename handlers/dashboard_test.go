package handlers

import (
	"net/http"
	"testing"
	"testing/fstest"

	"github.com/millrace-mq/millrace/handlers/internal/pages"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func dashboardWith(script string) Config {
	return Config{Dashboard: fstest.MapFS{
		"index.html":         {Data: []byte("<title>Millrace</title>")},
		"assets/lib/main.js": {Data: []byte(script)},
	}}
}

func TestDashboardIsServedWithItsContentSecurityPolicy(t *testing.T) {
	g := newTestServer(t, dashboardWith("start()"))
	page := g.get("/").is(http.StatusOK)
	equal(t, page.body, "<title>Millrace</title>")
	equal(t, page.header.Get("Content-Security-Policy"), pages.DashboardPolicy)
	equal(t, g.get("/assets/lib/main.js").is(http.StatusOK).header.Get("Content-Type"), "text/javascript; charset=utf-8")
	for _, name := range []string{"", "lib", "lib/", "missing.js", "../index.html", "%2e%2e/index.html"} {
		g.get("/assets/" + name).fails(apierr.NotFound)
	}
}

func TestDashboardFileIsSentAgainOnlyOnceItHasChanged(t *testing.T) {
	g := newTestServer(t, dashboardWith("start()"))
	cached := "If-None-Match: " + g.get("/assets/lib/main.js").header.Get("ETag")
	equal(t, g.get("/assets/lib/main.js", cached).is(http.StatusNotModified).header.Get("Cache-Control"), "no-cache")
	upgraded := testServerOn(t, sharedBroker, dashboardWith("begin()"))
	equal(t, upgraded.get("/assets/lib/main.js", cached).is(http.StatusOK).body, "begin()")
}

func TestWhoAmINamesTheTokenAndItsGrants(t *testing.T) {
	g := newServerWithTokens(t, Config{})
	name, secret := g.create("write:logs-*", "read:orders")
	g.reload()
	equal(t, as[openapi.Identity](g.get("/v1/whoami", bearer+secret)), openapi.Identity{Name: &name, Allow: []string{"write:logs-*", "read:orders"}})
	equal(t, as[openapi.Identity](g.withoutTokens.get("/v1/whoami")), openapi.Identity{Allow: []string{"admin:*"}})
}
