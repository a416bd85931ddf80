package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
)

func configFrom(t *testing.T, fields string) *config.Cluster {
	t.Helper()
	var c config.Cluster
	if err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), &c); err != nil {
		t.Fatal(err)
	}
	return &c
}

func TestAClonesConfig(t *testing.T) {
	const (
		readOnly   = `{hostPath: /a, containerPath: /a, readOnly: true}`
		mounts     = `extraMounts: [` + readOnly + `, {hostPath: /b, containerPath: /b}]`
		containers = `name: old, provider: docker, loadBalancer: true, images: [app], manifests: [/m.yaml],
			networking: {apiServerPort: 7000, podSubnet: 10.9.0.0/16},
			nodes: [{name: first, extraPortMappings: [{containerPort: 80, hostPort: 8080}], ` + mounts + `}]`
		hosts = `name: old, provider: ssh, ssh: {user: me}, controlPlaneEndpoint: api.test, dataRoot: /data,
			featureGates: {A: true}, nodes: [{name: h1, ssh: {host: h1.test}, address: 192.0.2.1, labels: {a: b}}]`
	)
	for name, test := range map[string]struct{ stored, given, want string }{
		"beside the original": {containers, `name: new`,
			`name: new, loadBalancer: true, networking: {podSubnet: 10.9.0.0/16},
			nodes: [{extraPortMappings: [{containerPort: 80}], extraMounts: [` + readOnly + `]}]`},
		"under the same name": {containers, `name: old`,
			`name: old, loadBalancer: true, networking: {apiServerPort: 7000, podSubnet: 10.9.0.0/16},
			nodes: [{name: first, extraPortMappings: [{containerPort: 80, hostPort: 8080}], ` + mounts + `}]`},
		"overridden": {containers, `networking: {podSubnet: 10.8.0.0/16}, images: [mine], nodes: [{}, {role: worker}]`,
			`loadBalancer: true, networking: {podSubnet: 10.8.0.0/16}, images: [mine],
			nodes: [{extraMounts: [` + readOnly + `]}, {role: worker}]`},
		"with the original's sizes": {`nodes: [{resources: {cpu: "2"}}, {role: worker, resources: {cpu: "1"}}]`,
			`nodes: [{}, {role: worker, resources: {memory: 1Gi}}]`,
			`nodes: [{resources: {cpu: "2"}}, {role: worker, resources: {cpu: "1", memory: 1Gi}}]`},
		"containers to hosts": {containers, `provider: ssh, nodes: [{ssh: {host: h2.test}}]`,
			`provider: ssh, networking: {podSubnet: 10.9.0.0/16}, nodes: [{ssh: {host: h2.test}}]`},
		"hosts to containers": {hosts, `name: new`, `name: new, featureGates: {A: true}, nodes: [{labels: {a: b}}]`},
		"hosts to other hosts": {hosts, `name: old, provider: ssh, nodes: [{ssh: {host: h2.test}}]`,
			`name: old, provider: ssh, featureGates: {A: true}, nodes: [{ssh: {host: h2.test}}]`},
	} {
		t.Run(name, func(t *testing.T) {
			stored, given := configFrom(t, test.stored), configFrom(t, test.given)
			got, err := cloneConfig(stored, given)
			if err != nil {
				t.Fatal(err)
			}
			if err := got.WithDefaults().Validate(); err != nil {
				t.Error(err)
			}
			expectConfig(t, got, test.want)
			expectConfig(t, stored, test.stored)
			expectConfig(t, given, test.given)
		})
	}
}

func TestAClonesConfigFileTurnsSettingsOff(t *testing.T) {
	stored := configFrom(t, `loadBalancer: true, noTuning: true, registryPort: 5001, imageRepository: mirror.test,
		networking: {disableDefaultCNI: true, podSubnet: 10.9.0.0/16}`)
	const file = `{kind: Cluster, apiVersion: kindlike/v1alpha1, loadBalancer: false, noTuning: null, registryPort: 0,
		imageRepository: "", networking: {disableDefaultCNI: false}}`
	given, err := config.Parse(strings.NewReader(file), "clone.yaml")
	if err != nil {
		t.Fatal(err)
	}
	got, err := cloneConfig(stored, given)
	if err != nil {
		t.Fatal(err)
	}
	expectConfig(t, got, `noTuning: true, networking: {podSubnet: 10.9.0.0/16}`)
}

func TestACloneWithOtherNodesSaysSo(t *testing.T) {
	storeSnapshot(t, `nodes: [{}, {role: worker}, {role: worker}]`)
	for given, want := range map[string]string{
		``: "", `nodes: [{role: worker}, {}, {role: worker}]`: "",
		`nodes: [{}]`: "The given nodes (1 control-plane, 0 worker) replace the snapshot's (1 control-plane, 2 worker).",
	} {
		var said string
		m := &Manager{Progress: func(e Event) { said += e.Text }}
		got, err := m.originOf(t.Context(), configFrom(t, given), CreateOptions{FromSnapshot: "s"}, true)
		if err != nil || said != want {
			t.Errorf("%s: got %q, %v", given, said, err)
		}
		got.close()
	}
}

func expectConfig(t *testing.T, got *config.Cluster, want string) {
	t.Helper()
	text := func(c *config.Cluster) string {
		data, _ := json.MarshalIndent(c.WithDefaults(), "", " ") // A config has only plain values.
		return string(data)
	}
	if diff := cmp.Diff(text(configFrom(t, want)), text(got)); diff != "" {
		t.Error(diff)
	}
}

// storeSnapshot makes the snapshot s, of Kubernetes 1.34.3, in a store of the test's own.
func storeSnapshot(t *testing.T, fields string) {
	t.Helper()
	store := snapshot.Store{Dir: t.TempDir()}
	t.Setenv(snapshot.DirVariable, store.Dir)
	draft, err := store.Begin(t.Context(), "s")
	if err != nil {
		t.Fatal(err)
	}
	defer draft.Close()
	described := snapshot.Snapshot{KubernetesVersion: "v1.34.3", Config: configFrom(t, fields)}
	described.Objects, err = draft.WriteBlob(t.Context(), func(io.Writer) error { return nil })
	if err == nil {
		err = draft.Commit(described)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAClonesImageAndVersion(t *testing.T) {
	const pinned = `nodes: [{image: stored}]`
	for name, test := range map[string]struct {
		stored, given  string
		flags          CreateOptions
		image, version string
	}{
		"the snapshot's version": {version: "v1.34.3"},
		"the snapshot's image":   {stored: pinned, image: "stored"},
		"--kubernetes-version":   {stored: pinned, flags: CreateOptions{KubernetesVersion: "1.34.1"}, version: "1.34.1"},
		"--image":                {stored: pinned, flags: CreateOptions{Image: "flag"}},
		"--config":               {stored: pinned, given: `nodes: [{image: own}]`, image: "own"},
		"--config with no image": {stored: pinned, given: `nodes: [{}]`, version: "v1.34.3"},
		"--config and a flag": {
			given: `nodes: [{image: own}]`, flags: CreateOptions{KubernetesVersion: "1.34.1"}, image: "own", version: "1.34.1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			storeSnapshot(t, test.stored)
			test.flags.FromSnapshot = "s"
			got, err := new(Manager).originOf(t.Context(), configFrom(t, test.given), test.flags, true)
			if err != nil {
				t.Fatal(err)
			}
			defer got.close()
			if got.config.Nodes[0].Image != test.image || got.options.KubernetesVersion != test.version {
				t.Errorf("got the image %q and the version %q", got.config.Nodes[0].Image, got.options.KubernetesVersion)
			}
		})
	}
}

func TestACloneThatCannotBeMadeIsRefused(t *testing.T) {
	for want, test := range map[string]struct {
		stored, given  string
		noWait, exists bool
	}{
		"only a new cluster":                             {exists: true},
		"leave out --no-wait":                            {noWait: true},
		"is of kubeadm, and cannot be restored into k0s": {given: `distro: k0s`},
		"is of k0s, and cannot be restored into kubeadm": {stored: `distro: k0s`, given: `distro: kubeadm`},
		"networking.podSubnet":                           {stored: `networking: {podSubnet: nonsense}`},
	} {
		storeSnapshot(t, test.stored)
		options := ApplyOptions{CreateOptions: CreateOptions{FromSnapshot: "s", NoWait: test.noWait}}
		_, _, _, err := new(Manager).applyRequest(t.Context(), configFrom(t, test.given), options, !test.exists)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestASnapshotFitsItsOwnDistributionAndMinorVersion(t *testing.T) {
	taken := snapshot.Snapshot{Name: "s", KubernetesVersion: "v1.34.3", Config: &config.Cluster{}}
	for _, test := range []struct {
		distro  config.Distro
		version string
		fits    bool
	}{
		{config.Kubeadm, "1.34.0", true},
		{config.Kubeadm, "1.33.3", false},
		{config.Kubeadm, "1.35.3", false},
		{config.K0s, "1.34.3", false},
	} {
		version, err := kubeversion.Parse(test.version)
		if err != nil {
			t.Fatal(err)
		}
		if err := lifecycle.CheckSnapshot(taken, test.distro, version); (err == nil) != test.fits {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
