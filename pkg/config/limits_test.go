package config_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
)

func nested(open, inner, end string, depth int) string {
	return strings.Repeat(open, depth) + inner + strings.Repeat(end, depth)
}

func aliased(size, times int) string {
	return "{a: &a " + strings.Repeat("x", size) + ", b: [" + strings.Repeat("*a,", times) + "]}"
}

func merges(texts ...string) config.Cluster { return config.Cluster{KubeadmConfigPatches: texts} }

func toml(text string) config.Cluster { return config.Cluster{ContainerdConfigPatches: []string{text}} }

func operations(text string) config.Cluster {
	patch := config.PatchJSON6902{Kind: "ClusterConfiguration", Patch: text}
	return config.Cluster{KubeadmConfigPatchesJSON6902: []config.PatchJSON6902{patch}}
}

func onEveryNode(patches ...string) config.Cluster {
	return config.Cluster{Nodes: slices.Repeat([]config.Node{{KubeadmConfigPatches: patches}}, config.MaxNodes)}
}

func TestPatchesPastALimitAreRefusedFromFilesAndFromGo(t *testing.T) {
	const deep = "100 levels of nesting"
	add := func(path, value string) string { return "{op: add, path: " + path + ", value: " + value + "}," }
	list := func(times int, operation string) string { return "[" + strings.Repeat(operation, times) + "]" }
	bomb := aliased(100_000, 20_000)
	for name, test := range map[string]struct {
		cluster config.Cluster
		want    string
	}{
		"a high index": {
			operations(list(1, add("/x/100000/y", "1"))), "JSON6902[0].patch: has more than 1000 as a list index",
		},
		"many indexes":    {operations(list(40, add("/x/999/999/999", "1"))), "100000 values"},
		"a deep path":     {operations(list(1, add(strings.Repeat("/a", 101), "1"))), deep},
		"many moves":      {operations(list(101, "{op: move, from: /a, path: /b},")), "100 copy and move"},
		"an aliased add":  {operations(list(1, add("/x", bomb))), "1 MiB of text"},
		"a deep merge":    {merges(nested("{a: ", "1", "}", 9000)), "kubeadmConfigPatches[0]: has more than " + deep},
		"a deeper merge":  {merges(nested("[", "", "]", 20_000)), deep},
		"an aliased text": {merges("a: 1", "a: 1\n---\n"+bomb), "kubeadmConfigPatches[1]: has more than 1 MiB of text"},
		"many documents":  {merges(strings.Repeat("a: 1\n---\n", 101)), "100 patches in its list"},
		"many in all":     {onEveryNode(slices.Repeat([]string{"a: 1"}, 11)...), "2500 patches in the config"},
		"small on each":   {onEveryNode(aliased(100, 50)), "1 MiB of text with the config's other patches"},
		"a dotted key": {
			toml(strings.Repeat("a.", 10_000) + "a = 1"), "containerdConfigPatches[0]: has more than " + deep,
		},
		"inline tables": {toml("a = " + nested("{a=", "1", "}", 10_000)), deep},
		"open brackets": {toml("a = " + strings.Repeat("[", 200_000)), deep},
		"a long header": {
			toml("[" + strings.Repeat("a", 1000) + "]\n" + strings.Repeat("b", 25) + " = 1"), "1024 bytes in a field's name",
		},
		"for containerd": {
			config.Cluster{ContainerdConfigPatchesJSON6902: []string{list(1, add("/x/1001", "1"))}}, "1000 as a list index",
		},
		"an overlay": {
			config.Cluster{Distro: config.K0s, DistroConfig: config.Document(bomb)}, "distroConfig: has more than 1 MiB",
		},
	} {
		test.cluster.Kind, test.cluster.APIVersion = config.Kind, config.APIVersion
		text, _ := json.Marshal(test.cluster) // A config is always JSON.
		_, fromFile := parse(string(text))
		for _, err := range []error{test.cluster.Validate(), fromFile} {
			if got := fmt.Sprint(err); !strings.Contains(got, test.want) || !strings.Contains(got, "which is the limit; ") {
				t.Errorf("%s: got %.300s", name, got)
			}
		}
	}
}

func TestAPatchFromGoIsLimitedAsAFileIs(t *testing.T) {
	for want, text := range map[string]string{
		"1 MiB of text":     "a: 1 #" + strings.Repeat("x", 1<<20),
		"300000 separators": "a: [" + strings.Repeat("1,", 300_000) + "]",
	} {
		c := merges(text)
		if err := c.Validate(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestPatchesAtTheLimitsAreAccepted(t *testing.T) {
	for i, c := range []config.Cluster{
		operations("[{op: add, path: /x/1000/y, value: 1}]"),
		merges(nested("{a: ", "1", "}", 100)),
		merges(slices.Repeat([]string{"---\na: 1"}, 100)...),
		onEveryNode(aliased(100, 20), "a: 1", "b: 2"),
		toml(strings.Repeat("a.", 99) + "a = '" + strings.Repeat("[.", 1000) + "'"),
	} {
		if err := c.Validate(); err != nil {
			t.Errorf("%d: %v", i, err)
		}
	}
}

func TestFilesPastALimitAreRefused(t *testing.T) {
	long := strings.Repeat("k", 100_000)
	for want, text := range map[string]string{
		"8 MiB of text with its aliases": "loadBalancer: &a " + long + "\nimages: [" + strings.Repeat("*a,", 20_000) + "]",
		"1024 bytes in a field's name":   "distroConfig:\n  ? " + long + "\n  : 1",
		"100 levels of nesting":          "distroConfig: " + nested("{a: ", "1", "}", 100),
		"300000 separators":              "featureGates: {" + strings.Repeat("a,", 300_000) + "}",
	} {
		if _, err := parse(header + text); !strings.Contains(fmt.Sprint(err), "c.yaml: has more than "+want) {
			t.Errorf("want %q, got %.300v", want, err)
		}
	}
}

func TestALongImageNameIsNotRepeatedInItsError(t *testing.T) {
	long := strings.Repeat("a", 1025)
	err := (&config.Cluster{Images: []string{long}, Nodes: []config.Node{{Image: long}}}).Validate()
	if got := fmt.Sprint(err); strings.Count(got, "more than 1024 bytes") != 2 || strings.Contains(got, long) {
		t.Errorf("got %s", got)
	}
}

func TestHostPortsClashWhereTheirAddressesOverlap(t *testing.T) {
	for addresses, clash := range map[string]bool{
		"10.0.0.1 10.0.0.1": true, "10.0.0.1 0.0.0.0": true, "0.0.0.0 10.0.0.1": true, ":: ::": true, "::1 ::": true,
		"10.0.0.1 10.0.0.2": false, "0.0.0.0 ::": false, "::1 0.0.0.0": false,
	} {
		var node config.Node
		for address := range strings.FieldsSeq(addresses) {
			mapping := config.PortMapping{ContainerPort: 1, HostPort: 1, ListenAddress: address}
			node.ExtraPortMappings = append(node.ExtraPortMappings, mapping)
		}
		if err := (&config.Cluster{Nodes: []config.Node{node}}).Validate(); (err != nil) != clash {
			t.Errorf("%s: got %v", addresses, err)
		}
	}
}

func TestAFloodOfProblemsIsCounted(t *testing.T) {
	text := header
	for i := range 80 {
		text += fmt.Sprintf("unknown%d: 1\n", i)
	}
	_, err := parse(text)
	got := fmt.Sprint(err)
	if strings.Count(got, "unknown field") != 50 || !strings.HasSuffix(got, "and 30 more problems") {
		t.Errorf("got %s", got)
	}
}
