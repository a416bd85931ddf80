package manifests

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/kindlike/kindlike/internal/upstreamtest"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

func fileWith(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "m.yaml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(ctx context.Context, places ...string) ([]Object, error) {
	return Read(ctx, &config.Cluster{Manifests: places}, true)
}

func TestManifestsPastALimitAreRefused(t *testing.T) {
	head := object("ConfigMap", "a")
	aliased := func(size, times int) string {
		return head + "a: &a " + strings.Repeat("x", size) + "\nb: [" + strings.Repeat("*a,", times) + "]\n"
	}
	doubling := head + "a0: &a0 [x]\n"
	for i := 1; i < 80; i++ {
		doubling += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for name, test := range map[string]struct {
		text   string
		listed int
		want   string
	}{
		"a long text aliased": {
			aliased(100_000, 20_000), 1, "m.yaml:1: has more than 16 MiB of text in one document with its aliases",
		},
		"aliases of aliases":   {head + "---\n" + doubling, 1, "m.yaml:4: has more than 600000 values in one document"},
		"aliases in each file": {aliased(10_000, 1000), 7, "64 MiB of text in all manifests with their aliases"},
		"an alias in itself":   {head + "a: &a [*a]", 1, "no alias is inside"},
		"deep YAML":            {head + "a: " + nested(limit.MaxDepth), 1, "100 levels of nesting"},
		"very deep YAML":       {head + "a: " + nested(20_000), 1, "100 levels of nesting"},
		"deep JSON":            {`{"a": ` + nested(limit.MaxDepth) + "}", 1, "100 levels of nesting"},
		"one long list":        {head + "a: [" + strings.Repeat("1,", limit.MaxSeparators) + "]", 1, "300000 separators"},
		"many long lists":      {head + "a: [" + strings.Repeat("1,", 250_000) + "]", 8, "2000000 separators"},
		"many documents":       {strings.Repeat("---\n", maxDocuments+1), 1, "100000 documents in all manifests"},
	} {
		_, err := read(t.Context(), slices.Repeat([]string{fileWith(t, test.text)}, test.listed)...)
		if _, ok := errors.AsType[*limit.Error](err); !ok || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := read(t.Context(), fileWith(t, aliased(1000, 50)+"c: "+nested(limit.MaxDepth-1))); err != nil {
		t.Errorf("within the limits, got %v", err)
	}
}

func TestSizesAreLimited(t *testing.T) {
	path := fileWith(t, object("Pod", "a"))
	used := budget{bytes: maxBytes - len(object("Pod", "a"))}
	if _, err := used.read(t.Context(), path); err != nil {
		t.Errorf("at the limit, got %v", err)
	}
	if _, err := used.read(t.Context(), path); !strings.Contains(fmt.Sprint(err), "more than 64 MiB in all manifests") {
		t.Errorf("past the limit, got %v", err)
	}
	_, err := new(budget).split(make([]byte, maxDocumentBytes+1), "m")
	if !strings.Contains(fmt.Sprint(err), "16 MiB in one document") {
		t.Errorf("got %v", err)
	}
}

func TestNothingIsDroppedInSilence(t *testing.T) {
	asJSON := func(name string) string {
		const fields = `"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q}, "a": "\ud83d\ude00"`
		return fmt.Sprintf("{\n\t"+fields+"}\n", name)
	}
	a, b := object("Pod", "a"), object("Pod", "b")
	for name, test := range map[string]struct{ text, want string }{
		"JSON objects in a row": {asJSON("a") + asJSON("b"), "[a b]"},
		"JSON among YAML":       {a + "---\n" + asJSON("b"), "[a b]"},
		"carriage returns":      {strings.ReplaceAll(a+"---\n"+b, "\n", "\r"), "[a b]"},
		"marked with comments":  {"--- # one\n" + a + "---# two\n" + b + "...\n---", "[a b]"},
		"a marker in a text":    {a + "c: |\n  ---\n---d: e\n---\n" + b, "[a b]"},
		"flow style in a row":   {"{kind: Pod}\n{kind: Pod}\n", "starts on line 1"},
		"JSON in Latin-1":       {"{\"a\": \"caf\xe9\"}", "UTF-8"},
		"a tab in the second":   {a + "---\na:\n\tb: c", "line 6 is indented with a tab"},
		"only an end marker":    {a + "---\n" + a + "...\n" + b, "starts on line 4"},
	} {
		objects, err := read(t.Context(), fileWith(t, test.text))
		var names []string
		for _, o := range objects {
			names = append(names, o.GetName())
		}
		if got := fmt.Sprint(names, err); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestALargeNumberStaysExact(t *testing.T) {
	objects, err := read(t.Context(), fileWith(t, object("Pod", "a")+"size: 9007199254740993"))
	if err != nil || objects[0].Object["size"] != int64(9007199254740993) {
		t.Errorf("got %v, %v", objects, err)
	}
}

func online(t *testing.T, handler http.Handler) context.Context {
	noRoute := func() download.Route { return download.Route{} }
	ctx, done := download.WithRoute(t.Context(), upstreamtest.Internet(t, handler), noRoute)
	t.Cleanup(done)
	return ctx
}

func TestAURLIsReadAnewAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		objects, err := read(online(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			request := requests.Add(1)
			if request == 1 {
				w.WriteHeader(http.StatusTooManyRequests)
			}
			_, _ = io.WriteString(w, object("Pod", "a"))
			if request == 2 {
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			}
		})), "https://manifests.example/a.yaml")
		if err != nil || len(objects) != 1 || requests.Load() != 3 {
			t.Errorf("got %v, %v in %d requests", objects, err, requests.Load())
		}
	})
}

func TestAURLsCredentialsAreSentAndNeverShown(t *testing.T) { synctest.Test(t, testCredentials) }

func testCredentials(t *testing.T) {
	const server = "https://manifests.example"
	ctx := online(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Referer() != "" {
			t.Errorf("the server was told of %s", r.Referer())
		}
		user, password, _ := r.BasicAuth()
		switch path := r.URL.Path; {
		case user+password+r.URL.Query().Get("token") != "secret1secret2secret3":
			w.WriteHeader(http.StatusUnauthorized)
		case path == "/good":
			_, _ = io.WriteString(w, object("Pod", "a"))
		case path == "/malformed":
			_, _ = io.WriteString(w, "a: [")
		case path == "/loop":
			http.Redirect(w, r, r.URL.String(), http.StatusFound)
		case path == "/astray":
			w.Header().Set("Location", "/%zz?token=secret3")
			w.WriteHeader(http.StatusFound)
		case path == "/cut":
			panic(http.ErrAbortHandler)
		default:
			http.NotFound(w, r)
		}
	}))
	withSecrets := func(path string) string {
		return strings.Replace(server, "//", "//secret1:secret2@", 1) + path + "?token=secret3#secret4"
	}
	if objects, err := read(ctx, withSecrets("/good")); err != nil || objects[0].Source != server+"/good" {
		t.Errorf("got %v, %v", objects, err)
	}
	for place, want := range map[string]string{
		withSecrets("/gone"):      server + "/gone answered 404",
		withSecrets("/malformed"): server + "/malformed is not YAML",
		withSecrets("/loop"):      "redirects",
		withSecrets("/astray"):    "redirects to a malformed URL",
		withSecrets("/cut"):       server + "/cut",
		withSecrets("/%zz"):       "malformed URL",
		filepath.Join(t.TempDir(), strings.TrimPrefix(withSecrets("/good"), "https://")): "a URL with https://",
	} {
		_, err := read(ctx, place)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("want %q, got %s", want, got)
		}
	}
}

func TestReadEndsWithItsContextOnAServerThatDrips(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("the time is up")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "# more to come")
		_ = http.NewResponseController(w).Flush()
		cancel(cause)
		<-r.Context().Done()
	}))
	defer server.Close()
	if _, err := read(ctx, server.URL); !errors.Is(err, cause) || !strings.Contains(err.Error(), server.URL) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkRead(b *testing.B) {
	const property = "  p%d:\n    description: What this field is for, in a sentence or two.\n    type: string\n"
	shapes := []struct {
		name string
		head string
		item string
	}{
		{"objects", "", "---\n" + object("ConfigMap", "c%d") + "data: {key: value}\n"},
		{"fields", object("CustomResourceDefinition", "a") + "spec:\n", property},
		{"items", object("ConfigMap", "a") + "list:\n", "- %d\n"},
	}
	for _, shape := range shapes {
		for _, count := range []int{500, 5000, 50_000} {
			var text strings.Builder
			text.WriteString(shape.head)
			for i := range count {
				fmt.Fprintf(&text, shape.item, i)
			}
			path := fileWith(b, text.String())
			b.Run(fmt.Sprintf("%s=%d", shape.name, count), func(b *testing.B) {
				b.ReportAllocs()
				b.SetBytes(int64(text.Len()))
				for b.Loop() {
					if _, err := read(b.Context(), path); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
