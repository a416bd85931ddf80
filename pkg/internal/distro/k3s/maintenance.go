package k3s

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
)

// UpgradePolicy adds k3s's own rule: its etcd must be 3.5.26 before it becomes 3.6.
func (*flavor) UpgradePolicy() distro.UpgradePolicy {
	return distro.UpgradePolicy{MaxKubeletSkew: 3, Check: func(from string, to kubeversion.Version) error {
		has, err := version.ParseSemantic(from)
		if err != nil || has.Minor() != 33 || to.Minor != 34 ||
			has.Patch() > 7 || (has.Patch() == 7 && has.BuildMetadata() >= "k3s3") {
			return nil
		}
		return fmt.Errorf("the etcd of k3s %s cannot be upgraded to that of 1.34; upgrade to the newest 1.33 first", from)
	}}
}

// renewScript takes the unit, the binary and the data directory. "rotate" only removes what the next start issues.
var renewScript = node.ShellScript{Name: "certs-renew", Source: `
if systemctl is-active --quiet "$1"; then systemctl stop "$1"; trap 'systemctl start --no-block "$1"' EXIT; fi
"$2" certificate rotate --data-dir "$3"`}

// Certificates are those that k3s issues when it starts, a kubelet's too.
func (f *flavor) Certificates(role config.Role) (c distro.Certificates) {
	c.Command = renewScript.Args(f.layout.Services[role], f.layout.BinaryPath(), f.dataDir)
	c.Leaves = distro.CertFiles(f.dataDir+"/agent",
		"client-k3s-controller", "client-kube-proxy", "client-kubelet", "serving-kubelet")
	if role == config.ControlPlane {
		c.CAs = f.CAFiles()
		c.Leaves = append(c.Leaves, distro.CertFiles(f.Dir,
			"client-admin", "client-auth-proxy", "client-controller", "client-kube-apiserver", "client-scheduler",
			"serving-kube-apiserver", "etcd/client", "etcd/peer-server-client", "etcd/server-client")...)
	}
	return c
}

// Settings can change if they are arguments or names. Servers compare most other keys when they start.
func (r *rendering) Settings(member distro.Member) (distro.Settings, error) {
	settings, service := distro.Settings{}, distro.Component(config.K3s)
	settings.Add("", r.byNode[member.Name()], func(name string) distro.Component {
		if key, _, _ := strings.Cut(name, "."); key == "tls-san" || (strings.HasSuffix(key, "-arg") && key != "etcd-arg") {
			return service
		}
		return distro.Fixed
	})
	if !r.layout.OwnContainerd {
		return settings, nil
	}
	registries, err := patch.Convert[patch.Object](registriesOf(localregistry.AllRegistries(r.Config)))
	settings.Add("registries.yaml: ", registries, func(string) distro.Component { return service })
	return settings, err
}

// startKeys are those that Start adds to the rendered ones.
var startKeys = []string{"agent-token", "cluster-init", "resolv-conf", "server", "token"}

// Rewrite takes those keys from the node's file.
func (r *rendering) Rewrite(ctx context.Context, member distro.Member) error {
	text, err := member.ReadFile(ctx, configPath)
	if err != nil {
		return err
	}
	var kept patch.Object
	if err := yaml.Unmarshal(text, &kept); err != nil {
		return fmt.Errorf("%s: %w", configPath, err)
	}
	maps.DeleteFunc(kept, func(key string, _ any) bool { return !slices.Contains(startKeys, key) })
	text, err = yaml.Marshal(patch.Merge(kept, r.byNode[member.Name()], nil))
	if err != nil {
		return err
	}
	if err := node.ReplaceFile(ctx, member, distro.Private(configPath, text)); err != nil {
		return err
	}
	return r.Install(ctx, member)
}

// resetScript takes the binary and the data directory. k3s refuses a second reset while the first one's flag is there.
var resetScript = node.ShellScript{Name: "etcd-reset", Source: `rm -f -- "$2/server/db/reset-flag"
[ ! -d "$2/server/db/etcd/member/wal" ] || "$1" server --cluster-reset`}

// ResetEtcd is k3s's own procedure. The config must name no other server.
func (r *rendering) ResetEtcd(ctx context.Context, member distro.Member, start func(context.Context) error) error {
	if _, err := resetScript.Run(ctx, member, r.layout.BinaryPath(), r.dataDir); err != nil {
		return err
	}
	return start(ctx)
}
