package distro

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/internal/input/patch"
)

func settingsOf(g *WithT, text string) Settings {
	var document patch.Object
	g.Expect(yaml.Unmarshal([]byte(text), &document)).To(Succeed())
	settings := Settings{}
	settings.Add("", document, func(string) Component { return Kubelet })
	return settings
}

func TestChanges(t *testing.T) {
	for name, test := range map[string]struct {
		before, after string
		want          []Change
	}{
		"nested values": {"a: {b: 1, c: x, same: 1}", "a: {b: 2, d: false, same: 1}", []Change{
			{"a.b", "1", "2", Kubelet}, {"a.c", "x", "", Kubelet}, {"a.d", "", "false", Kubelet},
		}},
		"a large number":   {"a: 1000000", "a: 25000000", []Change{{"a", "1000000", "25000000", Kubelet}}},
		"null is absent":   {"a: null\nb: {}", "{}", nil},
		"empty is present": {"{}", `a: ""`, []Change{{"a", "", "", Kubelet}}},
		"a list":           {"sans: [a, b]", "sans: [b, a]", []Change{{"sans", `["a","b"]`, `["b","a"]`, Kubelet}}},
		"kubeadm's flags": {
			"extraArgs: [{name: v, value: '1'}, {name: a, value: b}]",
			"extraArgs: [{name: a, value: b}, {name: v, value: '2'}]", []Change{{"extraArgs.v", "1", "2", Kubelet}},
		},
		"k3s's flags": {"kubelet-arg: [a=b=c]", "kubelet-arg: [--a=b=c]", nil},
		"a repeated flag": {
			"rawArgs: [--a=1, --a=2]", "rawArgs: [--a=2, --a=1]", []Change{{"rawArgs.a", "1 2", "2 1", Kubelet}},
		},
		"a flag with no value":  {"x-arg: [a]", "x-arg: [a=false]", []Change{{"x-arg.a", "true", "false", Kubelet}}},
		"a flag that is fixed":  {"{}", "extraArgs: {etcd-prefix: /x}", []Change{{"extraArgs.etcd-prefix", "", "/x", Fixed}}},
		"k3s's flag that is so": {"x-arg: [node-ip=a]", "x-arg: []", []Change{{"x-arg.node-ip", "a", "", Fixed}}},
	} {
		g := NewWithT(t)
		g.Expect(Changes(settingsOf(g, test.before), settingsOf(g, test.after))).To(Equal(test.want), name)
	}
}

func TestAChangedSecretCountsAndIsNotShown(t *testing.T) {
	g := NewWithT(t)
	for _, text := range []string{
		"auth: {password: SECRET}",
		"extraArgs: [{name: oidc-client-secret, value: SECRET}]",
		"kubelet-arg: [token=SECRET]",
		"x-arg: ['url=https://a.example', 'url=https://me:SECRET@b.example']",
		"charts: [{name: a, values: 'key: SECRET'}]",
		"endpoint: ['https://me:SECRET@mirror.example']",
	} {
		changes := Changes(settingsOf(g, text), settingsOf(g, strings.ReplaceAll(text, "SECRET", "SECRET2")))
		g.Expect(changes).To(HaveLen(1), text)
		g.Expect(fmt.Sprint(changes, settingsOf(g, text))).NotTo(ContainSubstring("SECRET"))
	}
}

func TestTheChangesTurnOneRenderingIntoTheOther(t *testing.T) {
	g := NewWithT(t)
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		draw := func() Settings {
			value := func() string { return []string{"null", "1", "x", "[1]", "{c: 1}", "{c: 2, d: 1}"}[random.IntN(6)] }
			return settingsOf(g, fmt.Sprintf("{a: %s, b: {a: %s, b: %s}}", value(), value(), value()))
		}
		before, after := draw(), draw()
		changed := maps.Clone(before)
		for _, change := range Changes(before, after) {
			g.Expect(change.From).To(And(Equal(before[change.Name].Shown), Not(Equal(change.To))), "seed %d", seed)
			changed[change.Name] = after[change.Name]
			if change.To == "" {
				delete(changed, change.Name)
			}
		}
		g.Expect(changed).To(Equal(after), "seed %d", seed)
	}
}

func TestEachComponentRestartsOnce(t *testing.T) {
	changes := []Change{{Component: Kubelet}, {Component: NoRestart}, {Component: APIServer}, {Component: Kubelet}}
	NewWithT(t).Expect(Restarts(changes)).To(HaveExactElements(APIServer, Kubelet))
}

func TestUnderGoesByWholeParts(t *testing.T) {
	for name, want := range map[string]bool{"a.b": true, "a.b.c": true, "a.bc": false, "a": false, "x.a.b": false} {
		if got := Under(name, "z", "a.b"); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
