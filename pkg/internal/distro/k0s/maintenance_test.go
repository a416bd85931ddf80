package k0s

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

// configured is a node that keeps the config which it is given.
type configured struct {
	node.Absent
	text string
	// refusal, if set, is what k0s says of it.
	refusal string
}

func (c *configured) Run(_ context.Context, command node.Command) error {
	if slices.Contains(command.Args, "validate") && c.refusal != "" {
		_, _ = io.WriteString(command.Stderr, c.refusal)
		return node.ExitStatus(1)
	}
	if command.Stdin == nil {
		return nil
	}
	files := tar.NewReader(command.Stdin)
	_, headerErr := files.Next()
	text, err := io.ReadAll(files)
	_, _ = io.Copy(io.Discard, command.Stdin)
	c.text = string(text)
	return errors.Join(headerErr, err)
}

// render returns the configs of a controller and a worker, and those two.
func render(g *WithT, fields string) (singlebinary.Configs, []distro.Member) {
	const header = "kind: Cluster\napiVersion: kindlike/v1alpha1\ndistro: k0s\n" +
		"nodes: [{name: c1}, {name: w1, role: worker}]\n"
	parsed, err := config.Parse(strings.NewReader(header+fields), "c.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	address := netip.MustParseAddr("192.0.2.1")
	cluster := distro.Cluster{Config: parsed.WithDefaults(), CreateTimeout: time.Minute}
	cluster.Endpoint.V4 = address
	for i, desired := range cluster.Config.Nodes {
		address = address.Next()
		member := distro.Member{Node: &configured{Absent: node.Absent(desired.Name)}, Index: i, Desired: desired}
		member.Addresses.V4, member.Version = address, kubeversion.Version{Minor: 34, Patch: "3"}
		cluster.Members = append(cluster.Members, member)
	}
	driver, err := New(cluster.Config, nil)
	g.Expect(err).NotTo(HaveOccurred())
	configs, err := driver.(*singlebinary.Driver).Flavor.Render(cluster)
	g.Expect(err).NotTo(HaveOccurred())
	return configs, cluster.Members
}

func TestWhatASettingRestarts(t *testing.T) {
	none, service, fixed := []distro.Component{}, []distro.Component{"k0s"}, []distro.Component{distro.Fixed}
	const dynamic = "dynamicConfig: true\n"
	for fields, want := range map[string][2][]distro.Component{
		"":                        {none, none},
		"featureGates: {A: true}": {service, service},
		"distroConfig: {spec: {workerProfiles: [{name: default, values: {maxPods: 9}}]}}": {service, service},
		"distroConfig: {spec: {api: {extraArgs: {v: 4}, sans: [api.example]}}}":           {service, none},
		"distroConfig: {spec: {scheduler: {extraArgs: {v: 4}}}}":                          {service, none},
		"distroConfig: {spec: {api: {extraArgs: {etcd-prefix: /other}}}}":                 {fixed, none},
		"distroConfig: {spec: {network: {clusterDomain: other.example}}}":                 {fixed, none},
		"distroConfig: {spec: {network: {kubeProxy: {mode: ipvs}}}}":                      {fixed, none},
		dynamic + "distroConfig: {spec: {api: {extraArgs: {v: 4}}}}":                      {service, none},
		dynamic + "distroConfig: {spec: {scheduler: {extraArgs: {v: 4}}}}":                {fixed, none},
	} {
		g := NewWithT(t)
		before, members := render(g, "")
		after, _ := render(g, fields)
		for i, member := range members {
			old, oldErr := before.Settings(member)
			desired, err := after.Settings(member)
			g.Expect(errors.Join(oldErr, err)).To(Succeed())
			g.Expect(distro.Restarts(distro.Changes(old, desired))).To(Equal(want[i]), "%s on %s", fields, member.Name())
		}
	}
}

func TestAConfigThatK0sRefusesIsQuoted(t *testing.T) {
	g := NewWithT(t)
	configs, members := render(g, "")
	for _, member := range members {
		member.Node.(*configured).refusal = "spec.api.sans: invalid"
	}
	g.Expect(configs.Rewrite(t.Context(), members[0])).To(MatchError(
		And(ContainSubstring("check distroConfig"), ContainSubstring("spec.api.sans: invalid"))))
	g.Expect(configs.Rewrite(t.Context(), members[1])).To(Succeed())
	g.Expect(members[1].Node.(*configured).text).To(BeEmpty())
}

func TestOnlyTheFirstStartOfARecoveryDropsTheOtherMembers(t *testing.T) {
	g := NewWithT(t)
	configs, members := render(g, "")
	var started []string
	g.Expect(configs.ResetEtcd(t.Context(), members[0], func(context.Context) error {
		started = append(started, members[0].Node.(*configured).text)
		return nil
	})).To(Succeed())
	g.Expect(started).To(HaveExactElements(
		ContainSubstring(`force-new-cluster: "true"`), Not(ContainSubstring("force-new"))))
	g.Expect(started).To(HaveEach(ContainSubstring("name: c1\n")))
}

func TestAComponentThatKeepsRestartingIsQuotedFromTheJournal(t *testing.T) {
	g := NewWithT(t)
	var journal strings.Builder
	log := func(component, message, more string) {
		fmt.Fprintf(&journal, "time=\"2030-01-01 00:00:00\" level=info msg=%q component=%s%s\n", message, component, more)
	}
	for restart := 1; restart <= loopRestarts; restart++ {
		g.Expect(loopsIn(journal.String(), "c")).To(BeEmpty())
		for _, line := range []string{"Usage:", "Flags:", `Error: unknown flag "--nope"`} {
			log("kube-scheduler", line, " stream=stderr")
			log("etcd", "serving", " stream=stdout")
		}
		log("kube-scheduler", fmt.Sprintf("Restarted (%d)", restart), "")
	}
	const output = "Usage:\nFlags:\n" + `Error: unknown flag "--nope"`
	g.Expect(loopsIn(journal.String(), "c")).To(ConsistOf(&crashloop.Crash{
		Node: "c", Component: "kube-scheduler", Exits: loopRestarts, Looping: true, Output: output + "\n" + output,
	}))
}
