package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"

	"go.yaml.in/yaml/v3"

	"github.com/kindlike/kindlike/pkg/internal/input/bom"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
	"github.com/kindlike/kindlike/pkg/internal/input/yamlhint"
)

const (
	maxFileSize = 1 << 20
	shorten     = "shorten it, or repeat less with aliases"
)

// maxSize bounds what aliases can multiply a small file into.
var maxSize = limit.Size{Bytes: 8 << 20, Values: 100_000, Depth: limit.MaxDepth, Name: limit.MaxName}

// Load reads the config file at path. See [Parse].
func Load(path string) (*Cluster, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the config file: %w", err)
	}
	defer file.Close()
	return Parse(file, path)
}

// Parse reads a config in YAML or JSON, and reports all of its problems together.
// fileName is what the messages call it. Defaults are not filled in, and the cluster's
// name is left to [Cluster.Validate], because callers may still replace it.
func Parse(r io.Reader, fileName string) (*Cluster, error) {
	text, err := readText(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", fileName, err)
	}
	documents, err := splitDocuments(text)
	if err == nil {
		err = limit.OfYAML(documents[0]).Check(maxSize, "with its aliases written out", shorten)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", fileName, err)
	}

	c := &Cluster{origin: origin{file: fileName, fields: map[string]position{}}}
	for _, extra := range documents[1:min(len(documents), mostProblems)] {
		c.origin.warnings = append(c.origin.warnings,
			fmt.Sprintf("%s:%d: only the first YAML document is read; this one has no effect", fileName, extra.Line))
	}
	d := &decoder{problems{origin: c.origin}}
	d.decode(documents[0], reflect.ValueOf(c).Elem(), "")

	if c.Kind == "" {
		d.addAt(documents[0].Line, "kind", "is missing; add 'kind: %s'", Kind)
	}
	if c.APIVersion == "" {
		d.addAt(documents[0].Line, "apiVersion", "is missing; add 'apiVersion: %s'", APIVersion)
	}
	defaulted := c.WithDefaults()
	defaulted.validateFormat(&d.problems)
	defaulted.validateContent(&d.problems)
	if err := d.err(); err != nil {
		return nil, err
	}
	return c, nil
}

// readText returns UTF-8, whichever Unicode encoding a byte order mark announces.
func readText(r io.Reader) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > maxFileSize {
		return nil, limit.ExceededBytes(maxFileSize, "", "move Kubernetes objects to files, and list those in manifests")
	}
	text, err := bom.Decode(raw)
	if err != nil {
		return nil, err
	}
	return text, limit.CheckSeparators(text, shorten)
}

// splitDocuments returns the root of each document that is not empty: at least one.
func splitDocuments(text []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for root, err := range limit.Documents(text) {
		if errors.Is(err, limit.ErrDepth) {
			return nil, err
		}
		if err != nil {
			return nil, fmt.Errorf("is not valid YAML in UTF-8 or UTF-16: %w%s", err, yamlhint.For(text, 1))
		}
		if !limit.IsNull(root) {
			roots = append(roots, root)
		}
	}
	if len(roots) == 0 {
		return nil, fmt.Errorf("is empty; a config starts with 'kind: %s' and 'apiVersion: %s'", Kind, APIVersion)
	}
	return roots, nil
}
