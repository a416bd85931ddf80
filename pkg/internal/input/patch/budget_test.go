package patch

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

func target() Object {
	return Object{"a": Object{"list": []any{"x", nil, Object{"b": "c"}}, "none": nil}, "text": "t"}
}

func TestTOMLIsMeasuredAsItIsParsed(t *testing.T) {
	for _, text := range []string{
		"a = 1",
		"[ab.c]\nd.e = 1.5\n[f]\ng = 2",
		"a = [[1, 2], [[3]]]\nb = []",
		"a = {b.c = {d = [1.5]}, e = 1}",
		"a = [\n  {bb = 1}, # [[[[\n  {c = {d = 1}},\n]",
		`a = "[[[\"{{{"` + "\nb = '[[[\\'\nc = [[1]]",
		"a = \"\"\"\n[x.y.z]\"\"\"\"\nb = '''[['''''\nc.d = 1",
	} {
		parsed, err := ParseTOML(text)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := measureTOML(text), limit.OfJSON(parsed); got.Depth != want.Depth || got.Name != want.Name {
			t.Errorf("%q: got %+v, want %+v", text, got, want)
		}
	}
}

func TestCopiesAreLimited(t *testing.T) {
	list := func(count int, operation func(int) string) string {
		var all []string
		for i := range count {
			all = append(all, operation(i))
		}
		return "[" + strings.Join(all, ",") + "]"
	}
	doubling := func(i int) string { return fmt.Sprintf("{op: copy, from: /a, path: /a/k%d}", i) }
	deep := strings.Repeat("/d", 60)
	for want, patches := range map[string][]string{
		"1 MiB of copies": {list(40, doubling)},
		"100000 values in the document": {
			list(12, doubling), "[{op: copy, from: /a, path: /a/y}]", "[{op: copy, from: /a, path: /a/z}]",
		},
		"100 levels of nesting": {
			fmt.Sprintf("[{op: add, path: /x%s, value: 1}, {op: add, path: /y%[1]s, value: 1}, "+
				"{op: move, from: /x, path: /y%[1]s}]", deep),
		},
	} {
		document, err := target(), error(nil)
		for i := 0; i < len(patches) && err == nil; i++ {
			operations, _ := ParseOperations(patches[i]) // A mistake here gives no error below.
			document, err = operations.Apply(document)
		}
		if _, ok := errors.AsType[*limit.Error](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// checkSize fails if a patch that passed has made more than a few times what was counted.
func checkSize(t *testing.T, made Object, counted limit.Size) {
	got := limit.OfJSON(made)
	// A TOML header that goes through arrays of tables is two levels for each key.
	if got.Depth > 2*counted.Depth+2 || got.Values > 2*counted.Values+2 {
		t.Errorf("counted %+v, and got %+v", counted, got)
	}
}

func FuzzMerge(f *testing.F) {
	f.Add("a: {list: null, new: [1, {b: 2}]}\n---\ntext: &t {x: y}\nother: {<<: *t}")
	f.Add("a: &a [*a]")
	f.Fuzz(func(t *testing.T, text string) {
		var budget Budget
		if budget.AddMerge(text) != nil {
			return
		}
		patches, _ := ParseMerges(text) // A mistake leaves none.
		for _, patch := range patches {
			checkSize(t, patch, budget.used)
			before := target()
			once := Merge(before, patch, nil)
			twice := Merge(once, patch, nil)
			if fmt.Sprint(once) != fmt.Sprint(twice) || fmt.Sprint(before) != fmt.Sprint(target()) {
				t.Errorf("%v became %v, and then %v", before, once, twice)
			}
		}
	})
}

func FuzzOperations(f *testing.F) {
	f.Add(`[{"op": "add", "path": "/x/3/y", "value": [1]}, {"op": "remove", "path": "/a/list/0"}]`)
	f.Add("- {op: copy, from: /a, path: /a/list/-}\n- {op: move, from: /text, path: /a/none}")
	f.Add("[{op: test, path: /a/list/1, value: null}, {op: replace, path: '', value: {}}]")
	f.Add("[{op: add, path: /a/none/b, value: 1}, {op: add, path: /a/list/1/0, value: null}]")
	f.Add("[{op: add, path: /b, value: null}, {op: add, path: /b/c/d, value: 1}]")
	f.Add("[{op: replace, path: '', value: null}, {op: add, path: /b, value: 1}]")
	f.Add("[{op: test, path: /a/list, value: [x, 1, null]}]")
	f.Fuzz(func(t *testing.T, text string) {
		var budget Budget
		if budget.AddOperations(text) != nil {
			return
		}
		operations, err := ParseOperations(text)
		if err != nil {
			t.Fatal(err)
		}
		patched, err := operations.Apply(target())
		switch {
		case err != nil:
		case patched == nil:
			t.Error("there is no document, and no error")
		case operations.copies() > 0:
			checkSize(t, patched, maxSize)
		default:
			checkSize(t, patched, budget.used.Plus(limit.OfJSON(target())))
		}
	})
}

func FuzzTOML(f *testing.F) {
	f.Add("version = 2\n[plugins.\"a.b\".c]\nd = ['e', {f.g = 1.5}] # h\n[[i]]\n[[i.j]]\nk = \"\"\"l\"\"\"\"")
	f.Add("a = {b = 1,\n c.d = '''x'''''}\r\ne = 1979-05-27T07:32:00.5Z")
	f.Fuzz(func(t *testing.T, text string) {
		var budget Budget
		if budget.AddTOML(text) != nil {
			return
		}
		parsed, err := ParseTOML(text)
		if err != nil {
			return
		}
		checkSize(t, parsed, budget.used)
		// Not all that can be read can be written, but what is written must be read the same.
		written, err := FormatTOML(parsed)
		if err != nil {
			return
		}
		if again, err := ParseTOML(string(written)); err != nil || limit.OfJSON(again) != limit.OfJSON(parsed) {
			t.Errorf("%v was written as %s, and read as %v, %v", parsed, written, again, err)
		}
	})
}
