package manifests

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
)

// read returns the documents of a file, a directory or a URL.
func (b *budget) read(ctx context.Context, place string) (documents []*document, err error) {
	if !filepath.IsAbs(place) {
		return b.readSource(ctx, place, download.Shown(place), readURL)
	}
	paths, err := filesAt(place)
	if err != nil {
		return nil, err
	}
	var problems []error
	for _, path := range paths {
		found, err := b.readSource(ctx, path, path, readFile)
		if isFatal(ctx, err) {
			return nil, err
		}
		documents = append(documents, found...)
		problems = append(problems, err)
	}
	return documents, errors.Join(problems...)
}

// filesAt returns path, or for a directory, the manifests directly in it.
func filesAt(path string) (paths []string, err error) {
	info, err := os.Stat(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		// A URL that lacks its scheme is taken for a path.
		shown, _, _ := strings.Cut(path, "?")
		if at := strings.LastIndex(shown, "@"); at >= 0 && strings.Contains(shown[:at], ":") {
			shown = shown[at+1:]
		}
		const remedy = "a relative path starts at the working directory, and a URL with https://"
		return nil, fmt.Errorf("%s: %w; %s", shown, failed.Err, remedy)
	}
	if err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		name := entry.Name()
		if name[0] == '.' || !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) {
			continue
		}
		// A link may lead to a directory too. One that leads nowhere is reported when it is opened.
		if info, err := os.Stat(filepath.Join(path, name)); err != nil || !info.IsDir() {
			paths = append(paths, filepath.Join(path, name))
		}
	}
	return paths, err
}

func readURL(ctx context.Context, url string, room int) (text []byte, err error) {
	var readErr error
	err = download.Downloader{}.Read(ctx, url, func(body io.Reader) error {
		text, readErr = readText(body, room)
		return readErr
	})
	switch {
	case err == nil:
		return text, nil
	case readErr != nil && errors.Is(err, readErr):
		return nil, fmt.Errorf("%s: %w", download.Shown(url), readErr)
	}
	return nil, fmt.Errorf("%w; check the URL, or save the file and give its path", err)
}

func readFile(ctx context.Context, path string, room int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	text, err := readText(file, room)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// reader returns at most room bytes of text from a path or a URL.
type reader func(ctx context.Context, place string, room int) ([]byte, error)

// readSource returns when ctx ends, also from opening a named pipe, which nothing can interrupt.
func (b *budget) readSource(ctx context.Context, place, source string, read reader) ([]*document, error) {
	room := maxBytes - b.bytes
	text, err := interruptible.Get(ctx, func() ([]byte, error) { return read(ctx, place, room) })
	if ctx.Err() != nil {
		return nil, fmt.Errorf("reading %s: %w", source, context.Cause(ctx))
	}
	if err != nil {
		return nil, err
	}
	return b.split(text, source)
}
