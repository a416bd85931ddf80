package k0s

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

// UpgradePolicy is k0s's: a worker reads a ConfigMap that only controllers of its own minor version have written.
func (*flavor) UpgradePolicy() distro.UpgradePolicy { return distro.UpgradePolicy{MaxKubeletSkew: 1} }

// workerSettings reach every kubelet through the ConfigMap of its worker profile.
var workerSettings = []string{"spec.workerProfiles", "spec.featureGates"}

// Settings of a worker are those that it reads from the controllers when it starts.
func (r *rendering) Settings(member distro.Member) (distro.Settings, error) {
	controller := member
	if !member.ControlPlane() {
		controller = r.With(config.ControlPlane)[0]
	}
	document, err := r.document(controller)
	if err != nil {
		return nil, err
	}
	settings := distro.Settings{}
	settings.Add("", document, r.componentOf)
	maps.DeleteFunc(settings, func(name string, _ distro.Setting) bool {
		return !member.ControlPlane() && !distro.Under(name, workerSettings...)
	})
	return settings, nil
}

func (r *rendering) componentOf(name string) distro.Component {
	ofNode := distro.Under(name, "spec.api.extraArgs", "spec.api.rawArgs", "spec.api.sans")
	ofCluster := distro.Under(name, "spec.controllerManager", "spec.scheduler", "spec.featureGates",
		"spec.workerProfiles", "spec.extensions", "spec.telemetry", "spec.network.kubeProxy") &&
		!distro.Under(name, "spec.network.kubeProxy.mode", "spec.network.kubeProxy.disabled")
	// With dynamicConfig, k0s reads the cluster's settings from the file only once.
	if ofNode || (ofCluster && !r.Config.DynamicConfig) {
		return distro.Component(config.K0s)
	}
	return distro.Fixed
}

func (r *rendering) document(controller distro.Member) (document patch.Object, err error) {
	err = yaml.Unmarshal(r.byNode[controller.Name()], &document)
	return document, err
}

// Rewrite has k0s itself check the config. A worker has none.
func (r *rendering) Rewrite(ctx context.Context, member distro.Member) error {
	if !member.ControlPlane() {
		return nil
	}
	if err := node.WriteFiles(ctx, member, distro.Private(configPath, r.byNode[member.Name()])); err != nil {
		return err
	}
	validate := append([]string{r.layout.BinaryPath(), "config", "validate", "--config", configPath}, r.ownGates()...)
	if err := node.Exec(ctx, member, validate...); err != nil {
		return fmt.Errorf("k0s refuses its config; check distroConfig: %w", err)
	}
	return nil
}

// ResetEtcd starts k0s twice: the flag that drops the other members would do so again at every later start.
func (r *rendering) ResetEtcd(ctx context.Context, member distro.Member, start func(context.Context) error) error {
	document, err := r.document(member)
	if err != nil {
		return err
	}
	force := patch.At("true", "spec", "storage", "etcd", "extraArgs", "force-new-cluster")
	forced, err := yaml.Marshal(patch.Merge(document, force, nil))
	if err != nil {
		return err
	}
	for _, text := range [][]byte{forced, r.byNode[member.Name()]} {
		if err := node.WriteFiles(ctx, member, distro.Private(configPath, text)); err != nil {
			return err
		}
		if err := start(ctx); err != nil {
			return err
		}
	}
	return nil
}

var (
	journalScript = node.ShellScript{Name: "unit-journal", Source: `
journalctl --output=cat --lines=3000 "_SYSTEMD_INVOCATION_ID=$(systemctl show --value --property=InvocationID "$1")"`}

	restarted = regexp.MustCompile(`msg="Restarted \((\d+)\)" component=(\S+)`)
	printed   = regexp.MustCompile(`msg=(".*") component=(\S+) stream=std`)
)

const (
	loopRestarts = 3
	crashLines   = 6
)

// watchComponents reads what k0s's supervisor has logged since the service started.
func watchComponents(n node.Node, unit string) crashloop.Check {
	return func(ctx context.Context) []*crashloop.Crash {
		journal, _ := journalScript.Run(ctx, n, unit) // The wait itself reports a node that does not answer.
		return loopsIn(journal, n.Name())
	}
}

func loopsIn(journal, nodeName string) []*crashloop.Crash {
	for _, restart := range restarted.FindAllStringSubmatch(journal, -1) {
		count, _ := strconv.Atoi(restart[1]) // The pattern has checked it.
		if count < loopRestarts {
			continue
		}
		var lines []string
		for _, line := range printed.FindAllStringSubmatch(journal, -1) {
			if text, err := strconv.Unquote(line[1]); err == nil && line[2] == restart[2] {
				lines = append(lines, text)
			}
		}
		return []*crashloop.Crash{{
			Node: nodeName, Component: restart[2], Exits: count, Looping: true,
			Output: strings.Join(lines[max(0, len(lines)-crashLines):], "\n"),
		}}
	}
	return nil
}
