// Command gen generates the API's OpenAPI description. It must run in the folder handlers. It
// has swag read the annotations in that folder and below, converts the result to OpenAPI 3,
// and adds what swag cannot express. The same source always gives the same output.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/getkin/kin-openapi/openapi2"
	"github.com/getkin/kin-openapi/openapi2conv"
)

const outputPath = "internal/spec/openapi.json"

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	swagger, err := runSwag()
	if err != nil {
		return err
	}
	// swag puts the Go package into each schema's name. Clients do not need it, so it is
	// removed.
	swagger = strings.NewReplacer(`"openapi.`, `"`, `/openapi.`, `/`, `"apierr.`, `"Error`, `/apierr.`, `/Error`).Replace(swagger)
	var v2 openapi2.T
	if err := json.Unmarshal([]byte(swagger), &v2); err != nil {
		return err
	}
	inheritMediaTypes(&v2)
	doc, err := openapi2conv.ToV3(&v2)
	if err != nil {
		return err
	}
	fixDocument(doc)
	describeSecurity(doc)
	if err := doc.Validate(context.Background()); err != nil {
		return err
	}
	data, err := json.MarshalIndent(doc, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(outputPath, append(data, '\n'), 0o644)
}

func runSwag() (string, error) {
	dir, err := os.MkdirTemp("", "swag")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	swag := exec.Command("go", "tool", "swag", "init", "--generalInfo", "doc.go", "--dir", ".,../openapi",
		"--exclude", "internal/spec,../openapi/client", "--requiredByDefault", "--outputTypes", "json", "--output", dir)
	if output, err := swag.CombinedOutput(); err != nil {
		return "", fmt.Errorf("swag: %w\n%s", err, output)
	}
	data, err := os.ReadFile(filepath.Join(dir, "swagger.json"))
	return string(data), err
}

// inheritMediaTypes copies the document's default media types to each operation that has none,
// because the conversion to OpenAPI 3 does not.
func inheritMediaTypes(doc *openapi2.T) {
	for _, path := range doc.Paths {
		for _, operation := range path.Operations() {
			if operation.Consumes == nil {
				operation.Consumes = doc.Consumes
			}
			if operation.Produces == nil {
				operation.Produces = doc.Produces
			}
		}
	}
}
