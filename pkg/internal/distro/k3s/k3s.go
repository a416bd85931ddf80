// Package k3s is what sets k3s apart among the single-binary distributions.
package k3s

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

const (
	usualDataDir   = "/var/lib/rancher/k3s"
	configDir      = "/etc/rancher/k3s"
	configPath     = configDir + "/config.yaml"
	serverUnit     = "k3s.service"
	agentUnit      = "k3s-agent.service"
	registriesPath = configDir + "/registries.yaml"
)

// stopNotifying keeps a node's boot from waiting for a quorum.
const stopNotifying = `for unit; do
  if grep -qsx Type=notify "$unit"; then sed -i 's/^Type=notify$/Type=exec/' "$unit"; systemctl daemon-reload; fi
done`

type flavor struct {
	distro.PKILayout
	layout  singlebinary.Layout
	dataDir string
	// overlay is the user's config.
	overlay patch.Object
}

// New returns a driver for a cluster's settings.
func New(settings *config.Cluster, report progress.Reporter) (distro.Driver, error) {
	overlay, err := singlebinary.Overlay(settings, owned())
	if err == nil {
		err = checkShape(settings, overlay)
	}
	if err != nil {
		return nil, err
	}
	ports := map[string]int{}
	for _, key := range []string{"https-listen-port", "apiserver-port", "lb-server-port"} {
		port, err := patch.Convert[uint16](overlay[key])
		if err != nil {
			return nil, fmt.Errorf("%s: is not a port; write a number", settings.Locate("distroConfig."+key))
		}
		ports[key] = int(port)
	}
	apiPort := cmp.Or(ports["https-listen-port"], distro.APIPort)
	dataDir := path.Clean(cmp.Or(settings.DistroDataDir, usualDataDir))
	f := &flavor{
		PKILayout: distro.PKILayout{
			Dir: dataDir + "/server/tls", Server: "server-ca", Client: "client-ca", Etcd: "etcd/server-ca",
		},
		dataDir: dataDir, overlay: overlay,
	}
	const serverFile, agentFile = singlebinary.UnitDir + serverUnit, singlebinary.UnitDir + agentUnit
	f.layout = singlebinary.Layout{
		Name: string(config.K3s), VersionArgument: "--version", EnvOverrides: proxyPath,
		ImageDir: dataDir + "/agent/images", Socket: "/run/k3s/containerd/containerd.sock",
		AdminKubeconfig: configDir + "/k3s.yaml", Tombstone: dataDir + "/server/db/etcd/tombstone",
		EtcdDir: dataDir + "/server/db/etcd", ConfigPaths: []string{configPath, registriesPath},
		HostRequirements: node.HostRequirements{
			APIPort:       apiPort,
			Services:      map[config.Role]string{config.ControlPlane: serverUnit, config.Worker: agentUnit},
			OwnContainerd: settings.DistroContainerd == config.EmbeddedContainerd,
			// A server that joins adds itself to etcd as a client of the others.
			Ports:             []int{2379},
			TunnelsToKubelets: overlay["egress-selector-mode"] != "disabled",
			LocalPorts: map[config.Role][]int{
				// The API server behind the supervisor, etcd's HTTP, and the cloud controller.
				config.ControlPlane: {cmp.Or(ports["apiserver-port"], apiPort+1), 2382, 10258},
				config.Worker:       {cmp.Or(ports["lb-server-port"], 6444)},
			},
			// Only its holder initialises new Nodes.
			Leases:         []string{"k3s-cloud-controller-manager"},
			UpdateServices: []string{"sh", "-ec", stopNotifying, "sh", serverFile, agentFile},
			Paths:          []string{"/run/k3s", "/run/flannel", "/etc/rancher/node"},
			Contents:       []string{dataDir, usualDataDir, configDir},
			EtcdPorts:      []int{2381},
			Mounts:         []string{"/run/k3s/"},
			InstallMarkers: []string{
				dataDir + "/agent", dataDir + "/server", configPath, configPath + ".d", serverFile, agentFile,
				"/usr/local/bin/k3s-killall.sh", "/usr/local/bin/k3s-uninstall.sh",
			},
		},
	}
	f.layout.HostRequirements = distro.WithKubernetes(f.layout.HostRequirements, settings)
	return &singlebinary.Driver{Flavor: f, Layout: f.layout, Report: report}, nil
}

// GeneratePKI makes the passwords too. That of servers opens the cluster's keys; the other can only join an agent.
func (f *flavor) GeneratePKI() (*distro.PKI, error) {
	keys, err := f.PKILayout.GeneratePKI()
	if err != nil {
		return nil, err
	}
	keys.ServerPassword = secret.New(strings.ToLower(rand.Text()))
	keys.AgentPassword = secret.New(strings.ToLower(rand.Text()))
	return keys, nil
}

// LoadPKI reads the passwords too, from the tokens that a server writes at each start.
func (f *flavor) LoadPKI(ctx context.Context, server node.Node) (*distro.PKI, error) {
	files, err := node.ReadFiles(ctx, server, f.dataDir+"/server", "token", "agent-token")
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's tokens on %s: %w", server.Name(), err)
	}
	password := func(token []byte) secret.Value {
		parts := strings.SplitN(strings.TrimSpace(string(token)), ":", 4)
		return secret.New(parts[len(parts)-1])
	}
	keys, err := f.PKILayout.LoadPKI(ctx, server)
	if err != nil {
		return nil, err
	}
	keys.ServerPassword = password(files["token"])
	keys.AgentPassword = password(files["agent-token"])
	return keys, nil
}

// joinToken has the CA's hash in it, so that a node checks the server before it sends the password.
func joinToken(keys *distro.PKI, user string, password secret.Value) string {
	return fmt.Sprintf("K10%x::%s:%s", sha256.Sum256(keys.ServerCA), user, password.Reveal())
}

// DeleteNode also lets the Node go, and deletes its password. k3s's leader might do so only after the name is reused.
func (*flavor) DeleteNode(ctx context.Context, api *kube.Client, name string) error {
	if err := api.DeleteNode(ctx, name); err != nil {
		return err
	}
	if err := api.EditNode(ctx, name, func(object *corev1.Node) {
		isK3s := func(finalizer string) bool { return strings.HasPrefix(finalizer, "wrangler.cattle.io/") }
		object.Finalizers = slices.DeleteFunc(object.Finalizers, isK3s)
	}); err != nil {
		return err
	}
	secrets := api.Secrets(metav1.NamespaceSystem)
	return kube.Retry(ctx, func() error {
		return kube.IgnoreMissing(secrets.Delete(ctx, name+".node-password.k3s", metav1.DeleteOptions{}))
	})
}
