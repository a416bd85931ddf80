package limit

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// randomYAML writes a value in which some lists have anchors, and some later values are aliases of them.
func randomYAML(r *rand.Rand, depth int, anchors *int) string {
	choice := r.IntN(4)
	if choice == 0 && *anchors > 0 {
		return fmt.Sprint("*a", r.IntN(*anchors), " ")
	}
	if choice < 2 || depth == 0 {
		return strings.Repeat("x", 1+r.IntN(5))
	}
	var items []string
	for i := range r.IntN(4) {
		item := randomYAML(r, depth-1, anchors)
		if choice == 2 {
			item = strings.Repeat("k", i+1) + ": " + item
		}
		items = append(items, item)
	}
	if choice == 2 {
		return "{" + strings.Join(items, ", ") + "}"
	}
	*anchors++
	return fmt.Sprintf("&a%d [%s]", *anchors-1, strings.Join(items, ", "))
}

func TestYAMLMeasuresAsWhatItExpandsTo(t *testing.T) {
	for seed := range uint64(500) {
		text := randomYAML(rand.New(rand.NewPCG(seed, 0)), 6, new(0))
		var expanded any
		if err := yaml.Unmarshal([]byte(text), &expanded); err != nil {
			t.Fatal(err)
		}
		for root, err := range Documents([]byte(text)) {
			if err != nil || OfYAML(root) != OfJSON(expanded) {
				t.Fatalf("%s: got %+v, %v; want %+v", text, OfYAML(root), err, OfJSON(expanded))
			}
		}
	}
}

func TestOfJSON(t *testing.T) {
	got := OfJSON(map[string]any{"ab": []any{"c", map[string]any{"def": 1}}, "g": nil})
	if want := (Size{Bytes: 7, Values: 9, Depth: 3, Name: 5}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func nodesOf(n *yaml.Node) int {
	count := 1
	for _, child := range n.Content {
		count += nodesOf(child)
	}
	return count
}

// The limit on separators stands in for one on what the parser builds.
func TestSeparatorsBoundTheParsersWork(t *testing.T) {
	parts := []string{
		"a", "b ", ",", ": ", ":", "[", "]", "{", "}", "? ", "- ", "-\n", "-\u2028", "\n", "\n ", "&a ", "*a ", `""`,
	}
	r := rand.New(rand.NewPCG(1, 0))
	parsed := 0
	for range 20_000 {
		var text string
		for range 1 + r.IntN(8) {
			text += parts[r.IntN(len(parts))]
		}
		for root, err := range Documents([]byte(text)) {
			if err != nil {
				continue
			}
			parsed++
			if nodes := nodesOf(root); nodes > 2*Separators([]byte(text))+1 {
				t.Fatalf("%q has %d nodes", text, nodes)
			}
		}
	}
	if parsed < 1000 {
		t.Errorf("only %d texts were YAML", parsed)
	}
}
