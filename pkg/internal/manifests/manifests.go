// Package manifests reads the objects that a config lists under manifests.
package manifests

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
)

const (
	maxSize       = 64 << 20
	downloadLimit = 5 * time.Minute
)

// Object is one object, and the file that it came from.
type Object struct {
	*unstructured.Unstructured
	Source string
}

// Read returns the objects of a config whose paths are absolute, in the order in which to apply them: as they
// are listed, but namespaces and definitions of kinds first. URLs are passed over unless download is set.
func Read(ctx context.Context, wanted *config.Cluster, download bool) (objects []Object, problems error) {
	for i, place := range wanted.Manifests {
		var (
			found []Object
			err   error
		)
		switch {
		case filepath.IsAbs(place):
			found, err = readPath(place)
		case download:
			found, err = readURL(ctx, place)
		default:
			continue
		}
		if err == nil && len(found) == 0 {
			err = errors.New("has no objects; name a YAML or JSON file with some, or a directory of such files")
		}
		if objects = append(objects, found...); err != nil {
			problems = errors.Join(problems, fmt.Errorf("%s: %w", wanted.Locate(fmt.Sprintf("manifests[%d]", i)), err))
		}
	}
	ranks := map[string]int{"Namespace": -2, "CustomResourceDefinition": -1}
	slices.SortStableFunc(objects, func(a, b Object) int { return cmp.Compare(ranks[a.GetKind()], ranks[b.GetKind()]) })
	return objects, problems
}

func readPath(path string) (objects []Object, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; a relative path starts at the working directory", err)
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.IsDir() {
		return parse(file, path)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if name := entry.Name(); !entry.IsDir() && name[0] != '.' && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) {
			found, problem := readPath(filepath.Join(path, name))
			objects, err = append(objects, found...), errors.Join(err, problem)
		}
	}
	return objects, err
}

func readURL(ctx context.Context, url string) ([]Object, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Client{Timeout: downloadLimit}).Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w; check the URL, or save the file and give its path", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s; check the URL", request.URL.Redacted(), response.Status)
	}
	return parse(response.Body, request.URL.Redacted())
}

func parse(from io.Reader, source string) (objects []Object, err error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if len(text) > maxSize {
		err = errors.New("is larger than 64 MiB; split it")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	documents, err := kube.ParseManifest(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
	if err != nil {
		return nil, fmt.Errorf("%s is not YAML or JSON with Kubernetes objects: %w", source, err)
	}
	var add func(item runtime.Object) error
	add = func(item runtime.Object) error {
		switch object := item.(*unstructured.Unstructured); {
		case object.IsList():
			return object.EachListItem(add)
		case object.GetKind() == "Kustomization" && object.GetName() == "":
			return errors.New("is a kustomization; save the output of 'kubectl kustomize', and name that")
		case object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "":
			return fmt.Errorf("object %d needs apiVersion, kind and metadata.name; add what is missing", len(objects)+1)
		default:
			objects = append(objects, Object{object, source})
			return nil
		}
	}
	for _, document := range documents {
		if err := add(document); err != nil {
			return nil, fmt.Errorf("%s: %w", source, err)
		}
	}
	return objects, nil
}
