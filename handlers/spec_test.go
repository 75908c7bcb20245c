package handlers

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-chi/chi/v5"

	"github.com/millrace-mq/millrace/handlers/internal/pages"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestSpecListsExactlyTheRoutes(t *testing.T) {
	g := newTestServer(t, Config{})
	var served, described []string
	err := chi.Walk(g.routes, func(method, route string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		if isPage := route == "/" || route == "/assets/*" || route == "/openapi.json" || strings.HasPrefix(route, "/docs"); !isPage && method != http.MethodHead {
			served = append(served, method+" "+describedPath(route))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for route, item := range loadSpec().Paths.Map() {
		for method := range item.Operations() {
			described = append(described, method+" "+route)
		}
	}
	slices.Sort(served)
	slices.Sort(described)
	if !slices.Equal(served, described) {
		t.Errorf("served:\n%s\ndescribed:\n%s", strings.Join(served, "\n"), strings.Join(described, "\n"))
	}
}

func TestEveryRouteTakesExactlyItsDescribedParameters(t *testing.T) {
	g := newTestServer(t, Config{})
	for route, item := range loadSpec().Paths.Map() {
		for method, operation := range item.Operations() {
			var described []string
			for _, p := range operation.Parameters {
				if p.Value.In == openapi3.ParameterInQuery {
					described = append(described, p.Value.Name)
				}
			}
			if described == nil {
				described = []string{"none"}
			}
			path := regexp.MustCompile(`{\w+}`).ReplaceAllString(route, "0")
			failure := g.call(method, path+"?bogus=1", "").fails(apierr.InvalidRequest, `"bogus"`)
			_, list, _ := strings.Cut(failure.Message, "this route takes ")
			equal(t, slices.Sorted(strings.SplitSeq(list, ", ")), slices.Sorted(slices.Values(described)))
		}
	}
}

func TestSpecSuitsClientGenerators(t *testing.T) {
	t.Parallel()
	doc := loadSpec()
	if err := doc.Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	wide := regexp.MustCompile(`offset$|^timestamp$|^(size|retention|segment)_bytes$|^(from|to|last_append)$`)
	for name, schema := range doc.Components.Schemas {
		for field, property := range schema.Value.Properties {
			p := property.Value
			if wide.MatchString(field) && name != "ResetRequest" && p.Format != "int64" ||
				strings.HasSuffix(field, "_base64") && (!p.Type.Is("string") || p.Format != "byte") ||
				field == "value" && (p.Type != nil || !p.Nullable) {
				t.Errorf("%s.%s has type %v and format %q", name, field, p.Type, p.Format)
			}
		}
	}
	equal(t, doc.Components.Schemas["NewTopic"].Value.Required, []string{"name"})
	equal(t, doc.Components.Schemas["NewRecord"].Value.Required, nil)
}

func TestDocsPageLoadsOnlyFromTheBroker(t *testing.T) {
	g := newTestServer(t, Config{})
	equal(t, g.get("/").is(http.StatusFound).header.Get("Location"), "docs")
	equal(t, g.get("/docs/").is(http.StatusFound).header.Get("Location"), "../docs")
	page := g.get("/docs").is(http.StatusOK)
	equal(t, page.header.Get("Content-Security-Policy"), pages.DocsPolicy)
	links := regexp.MustCompile(`(?:src|href)="([^"]*)"`).FindAllStringSubmatch(page.body, -1)
	equal(t, len(links), 4)
	for _, link := range links {
		g.get("/" + link[1]).is(http.StatusOK)
	}
	g.get("/docs/index.html").fails(apierr.NotFound)
	equal(t, as[openapi3.T](g.get("/openapi.json")).OpenAPI[:2], "3.")
}
