package config_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"testing"

	"github.com/invopop/jsonschema"

	"github.com/kindlike/kindlike/pkg/config"
)

var update = flag.Bool("update", false, "write the schema instead of checking it")

func TestSchemaIsCurrent(t *testing.T) {
	const path = "../../site/config.schema.json"
	reflector := jsonschema.Reflector{RequiredFromJSONSchemaTags: true, Anonymous: true, ExpandedStruct: true}
	if err := reflector.AddGoComments("github.com/kindlike/kindlike/pkg/config", "."); err != nil {
		t.Fatal(err)
	}
	schema := reflector.Reflect(&config.Cluster{})
	// The loader takes these values as text, however they are written.
	anyScalar := &jsonschema.Schema{
		AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "boolean"}, {Type: "number"}, {Type: "null"}},
	}
	schema.Properties.Value("apiVersion").Enum = []any{config.APIVersion, config.KindAPIVersion}
	schema.Properties.Value("runtimeConfig").AdditionalProperties = anyScalar
	schema.Definitions["Node"].Properties.Value("labels").AdditionalProperties = anyScalar
	for size := range schema.Definitions["Resources"].Properties.ValuesFromOldest() {
		size.Type, size.AnyOf = "", []*jsonschema.Schema{{Type: "string"}, {Type: "number"}}
	}
	schema.Properties.Value("distroConfig").Type = ""
	schema.Properties.Value("distroConfig").AnyOf = []*jsonschema.Schema{{Type: "object"}, {Type: "string"}}
	want, err := json.MarshalIndent(schema, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	want = append(want, '\n')
	if *update {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); !bytes.Equal(got, want) {
		t.Errorf("%s is out of date (%v); run 'make schema'", path, err)
	}
}
