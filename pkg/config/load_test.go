package config_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/kindlike/kindlike/pkg/config"
)

const (
	header = "kind: Cluster\napiVersion: kindlike/v1alpha1\n"
	clean  = header + "name: demo\nnodes:\n- role: control-plane\n- role: worker\n- role: worker\n"
)

func parse(text string) (*config.Cluster, error) {
	return config.Parse(strings.NewReader(text), "c.yaml")
}

func TestSpellingsOfOneCluster(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":            clean,
		"kind's format":    strings.Replace(clean, config.APIVersion, config.KindAPIVersion, 1),
		"byte order mark":  "\ufeff" + clean,
		"UTF-16":           utf16,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"document markers": "# note\n---\n---\n" + clean + "---\n",
		"letter case":      header + "name: demo\nnodes: [{role: Control-Plane}, {role: WORKER}, {role: Worker}]",
		"nulls":            header + "name: demo\nnodes:\n-\n- role: worker\n- role: worker\n",
		"anchors":          header + "name: demo\nnodes:\n- role: ~\n- &w {role: worker}\n- *w\n",
		"merge keys": header +
			"name: demo\nnodes:\n- &c {role: control-plane}\n- &w {<<: *c, role: worker}\n- <<: [*w, *c]\n",
		"JSON": `{"kind": "Cluster", "apiVersion": "kindlike/v1alpha1", "name": "demo",
			"nodes": [{}, {"role": "worker"}, {"role": "worker"}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			c, err := parse(text)
			if err != nil {
				t.Fatal(err)
			}
			diff := cmp.Diff([]string{"demo-control-plane", "demo-worker", "demo-worker2"}, c.WithDefaults().NodeNames())
			if diff != "" || len(c.Warnings()) > 0 {
				t.Errorf("names differ: %s; warnings: %q", diff, c.Warnings())
			}
		})
	}
}

func TestANameThatLooksLikeANumberStaysAsWritten(t *testing.T) {
	if c, err := parse(header + "name: 1.10"); err != nil || c.Name != "1.10" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestValuesAreReadAsPeopleWriteThem(t *testing.T) {
	c, err := parse(header + `
featureGates: {A: yes, B: "false"}
runtimeConfig: {a/v1: true}
networking: {ipFamily: IPv4, dnsSearch: [], apiServerPort: "6443"}
nodes:
- labels: {on: true, version: 1.10, empty: }
  extraPortMappings:
  - {containerPort: 53, hostPort: 53, protocol: udp}
  - {containerPort: 53, hostPort: 53, listenAddress: 127.0.0.1}
  - {containerPort: 53, hostPort: 53, listenAddress: 127.0.0.2}
`)
	if err != nil {
		t.Fatal(err)
	}
	c = c.WithDefaults()
	got := fmt.Sprint(c.FeatureGates, c.RuntimeConfig, c.Networking.IPFamily, c.Networking.DNSSearch != nil,
		c.Networking.APIServerPort, c.Nodes[0].Labels, c.Nodes[0].ExtraPortMappings[0])
	want := "map[A:true B:false] map[a/v1:true]ipv4true 6443 map[empty: on:true version:1.10] {53 53 0.0.0.0 UDP}"
	if got != want {
		t.Errorf("got %s", got)
	}
}

// Whatever is accepted must mean the same after it is stored in a record, which is JSON.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		clean, "\xff\xfe", header + "nodes: [&a {<<: *a}]",
		header + "networking: {ipFamily: dual, podSubnet: '::/0,0.0.0.0/0', dnsSearch: []}",
		header + "nodes: [{schedulable: no, labels: {a: ~}, extraPortMappings: [{containerPort: 1}], " +
			"kubeadmConfigPatches: ['kind: A']}]",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parse(text)
		if err != nil {
			return
		}
		stored, _ := json.Marshal(c)
		// JSON leaves some characters bare that YAML does not allow.
		if bytes.ContainsFunc(stored, func(r rune) bool { return r > '~' }) {
			return
		}
		again, err := parse(string(stored))
		if storedAgain, _ := json.Marshal(again); err != nil || !bytes.Equal(stored, storedAgain) {
			t.Errorf("%s became %s, %v", stored, storedAgain, err)
		}
	})
}

func TestProblems(t *testing.T) {
	bomb := header + "nodes:\n- &a0 {role: worker}\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("- &a%d {<<: [*a%d, *a%[2]d]}\n", i, i-1)
	}
	for name, test := range map[string]struct {
		text string
		want []string
	}{
		"all at once": {header + "name: a\nname: b\nnode: []\nnodes:\n- rol: worker\n- role: boss\n- [worker]\n", []string{
			"c.yaml:4: name: is set twice, first on line 3",
			`c.yaml:5: node: unknown field; the nearest valid one is "nodes"`,
			`c.yaml:7: nodes[0].rol: unknown field; the nearest valid one is "role"`,
			`c.yaml:8: nodes[1].role: "boss" is not one of`,
			"c.yaml:9: nodes[2]: expected fields",
		}},
		"no header": {"name: a", []string{"kind: is missing", "apiVersion: is missing"}},
		"another format": {"kind: Pod\napiVersion: v1", []string{
			`c.yaml:1: kind: is "Pod"`, `c.yaml:2: apiVersion: "v1" is not a format`,
		}},
		"no control plane": {header + "nodes: [{role: worker}]", []string{"c.yaml:3: nodes: has no control plane"}},
		"networking": {header + "networking:\n  ipFamily: ipv6\n  podSubnet: 10.0.0.0/8\n  serviceSubnet: 10.96.0.0/16\n" +
			"  apiServerPort: high\n  kubeProxyMode: bpf\n", []string{
			`c.yaml:5: networking.podSubnet: "10.0.0.0/8" does not suit ipFamily ipv6`,
			"c.yaml:5: networking.podSubnet: 10.0.0.0/8 overlaps the service subnet",
			`c.yaml:7: networking.apiServerPort: "high" is not a whole number`,
			`c.yaml:8: networking.kubeProxyMode: "bpf" is not one of`,
		}},
		"ports across nodes": {header + "networking: {apiServerPort: 80}\nnodes:\n" +
			"- extraPortMappings: [{containerPort: 1, hostPort: 80}]\n" +
			"- extraPortMappings: [{hostPort: 70000}]\n", []string{
			"c.yaml:5: nodes[0].extraPortMappings[0].hostPort: " +
				"the host port 80/TCP is already taken by networking.apiServerPort",
			"c.yaml:6: nodes[1].extraPortMappings[0].containerPort: 0 is not a port", "70000 is not a port",
		}},
		"a node": {header + "nodes:\n- labels: {a: b c}\n  taints: [{key: k}]\n" +
			"  extraMounts: [{containerPath: here}]\n", []string{
			`c.yaml:4: nodes[0].labels.a: Kubernetes does not allow the value "b c"`, "c.yaml:5: nodes[0].taints[0].effect",
			"c.yaml:6: nodes[0].extraMounts[0].hostPath: is missing", "write an absolute path",
		}},
		"patches": {header + "kubeadmConfigPatches: ['a: [', '[a]']\n" +
			"kubeadmConfigPatchesJSON6902: [{kind: K, patch: 'op: add'}]\ncontainerdConfigPatches: ['[a']\n", []string{
			"c.yaml:3: kubeadmConfigPatches[0]: the patch is not valid YAML",
			"kubeadmConfigPatches[1]: the patch is not a set of fields",
			"c.yaml:4: kubeadmConfigPatchesJSON6902[0].patch: the patch is not a list",
			"c.yaml:5: containerdConfigPatches[0]: invalid TOML",
		}},
		"empty":               {"# nothing\n", []string{"c.yaml: is empty"}},
		"not YAML":            {header + "nodes:\n\t- {}", []string{"not valid YAML", "line 4 is indented with a tab"}},
		"a no-break space":    {"kind:\u00a0Cluster\napiVersion: v1", []string{"line 1 has a no-break space"}},
		"a Markdown fence":    {"```yaml\n" + header + "```", []string{"line 1 is a Markdown fence"}},
		"too large":           {header + strings.Repeat("#", 1<<20), []string{"1 MiB"}},
		"too many nodes":      {header + "nodes:\n" + strings.Repeat("- {}\n", 251), []string{"the limit is 250"}},
		"alias bomb":          {bomb, []string{"more than 100000 values with its aliases"}},
		"alias inside itself": {header + "nodes:\n- &a {<<: *a}", []string{"no alias is inside"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parse(test.text)
			for _, want := range test.want {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("want %q in:\n%v", want, err)
				}
			}
		})
	}
}

func TestASecondDocumentIsNotPassedOverInSilence(t *testing.T) {
	c, err := parse(header + "---\nname: other\n")
	if err != nil || len(c.Warnings()) != 1 || !strings.HasPrefix(c.Warnings()[0], "c.yaml:4:") {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestNames(t *testing.T) {
	for name, valid := range map[string]bool{
		"a": true, "1.34": true, "a-b.c": true, strings.Repeat("a", 49): true,
		"A": false, "a_b": false, "-a": false, "a-": false, "a..b": false, "a.-b": false, "a b": false, "a\n": false,
		strings.Repeat("a", 50): false,
	} {
		if err := (&config.Cluster{Name: name}).Validate(); (err == nil) != valid {
			t.Errorf("%q: got %v", name, err)
		}
	}
	twoControlPlanes := config.Cluster{Name: strings.Repeat("a", 49), Nodes: make([]config.Node, 2)}
	if err := twoControlPlanes.Validate(); err == nil || !strings.Contains(err.Error(), "at most 48") {
		t.Errorf("a node's number must count towards its length; got %v", err)
	}
}

func TestABadNameIsBlamedOnTheFileOnlyIfItCameFromThere(t *testing.T) {
	c, err := parse(header + "name: Bad")
	if err != nil {
		t.Fatal(err)
	}
	if err := c.Validate(); err == nil || !strings.HasPrefix(err.Error(), "c.yaml:3: name:") {
		t.Errorf("got %v", err)
	}
	c.Name = "Worse"
	if err := c.Validate(); err == nil || !strings.HasPrefix(err.Error(), "name:") {
		t.Errorf("got %v", err)
	}
}

func ExampleParse() {
	c, err := config.Parse(strings.NewReader(`
kind: Cluster
apiVersion: kindlike/v1alpha1
name: demo
nodes:
- role: control-plane
- role: worker
`), "demo.yaml")
	if err != nil {
		panic(err)
	}
	fmt.Println(c.WithDefaults().NodeNames())
	// Output: [demo-control-plane demo-worker]
}
