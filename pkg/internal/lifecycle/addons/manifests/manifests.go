// Package manifests reads the objects that a config lists under manifests.
package manifests

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

// Object is one object, and the file that it came from.
type Object struct {
	*unstructured.Unstructured
	// Source is a path, or a URL without its user, password and query.
	Source string
}

// storedObject is an [Object] in JSON.
type storedObject struct {
	Object *unstructured.Unstructured `json:"object"`
	Source string                     `json:"source"`
}

// MarshalJSON keeps the source too.
func (o Object) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedObject{o.Unstructured, o.Source})
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (o *Object) UnmarshalJSON(data []byte) error {
	stored := storedObject{Object: &unstructured.Unstructured{}}
	err := json.Unmarshal(data, &stored)
	*o = Object{stored.Object, stored.Source}
	return err
}

// entry is one of the config's manifests.
type entry struct {
	field     string
	documents []*document
	objects   []Object
	err       error
}

// Read returns the objects of a config whose paths are absolute, in the order in which to apply them: as they
// are listed, but namespaces and CustomResourceDefinitions first. URLs are skipped unless download is set.
// When ctx ends, Read returns an error that wraps its cause.
func Read(ctx context.Context, desired *config.Cluster, download bool) (objects []Object, problems error) {
	var used budget
	var entries []*entry
	for i, place := range desired.Manifests {
		if !download && !filepath.IsAbs(place) {
			continue
		}
		e := &entry{field: desired.Locate(fmt.Sprintf("manifests[%d]", i))}
		e.documents, e.err = used.read(ctx, place)
		if isFatal(ctx, e.err) {
			return nil, e.problem()
		}
		entries = append(entries, e)
	}
	// Every document is measured before any is decoded, so that a refusal costs little.
	for _, stage := range []func(context.Context, *entry) error{used.measure, decode} {
		for _, e := range entries {
			if e.err == nil {
				e.err = stage(ctx, e)
			}
			if isFatal(ctx, e.err) {
				return nil, e.problem()
			}
		}
	}
	for _, e := range entries {
		objects = append(objects, e.objects...)
		problems = errors.Join(problems, e.problem())
	}
	ranks := map[string]int{"Namespace": -2, "CustomResourceDefinition": -1}
	slices.SortStableFunc(objects, func(a, b Object) int { return cmp.Compare(ranks[a.GetKind()], ranks[b.GetKind()]) })
	return objects, problems
}

// isFatal reports whether an error stops all reading. Other errors are collected, and reported together.
func isFatal(ctx context.Context, err error) bool {
	_, pastLimit := errors.AsType[*limit.Error](err)
	return pastLimit || (ctx.Err() != nil && errors.Is(err, context.Cause(ctx)))
}

func (e *entry) problem() error {
	if e.err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", e.field, e.err)
}

// eachDocument returns the first error of each file.
func (e *entry) eachDocument(ctx context.Context, do func(*document) error) error {
	var problems []error
	var failed string
	for _, d := range e.documents {
		if ctx.Err() != nil {
			return fmt.Errorf("reading %s: %w", d.source, context.Cause(ctx))
		}
		if d.source == failed {
			continue
		}
		err := do(d)
		if isFatal(ctx, err) {
			return err
		}
		if err != nil {
			problems = append(problems, err)
			failed = d.source
		}
	}
	return errors.Join(problems...)
}
