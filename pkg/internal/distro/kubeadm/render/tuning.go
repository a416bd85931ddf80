package render

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	appsv1apply "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// This file holds the settings that differ from kubeadm's only to save time, or to outlast
// a slow machine. The manual lists them, and noTuning leaves them all out.

// ServingCertsDir has the self-signed certificates that the controller manager and scheduler would make at each start.
const ServingCertsDir = "/etc/kindlike/serving"

func (d defaults) tuneCluster(c *clusterConfiguration) {
	add := func(to *component, flags ...[]string) {
		to.ExtraArgs.list = append(to.ExtraArgs.list, d.args(flags...).list...)
	}
	// The controllers make a new cluster's objects without throttling themselves.
	add(&c.ControllerManager, d.LeaderElection(), []string{"kube-api-qps", "200", "kube-api-burst", "400"})
	add(&c.Scheduler, d.LeaderElection())
	// An RSA key takes a tenth of a second to make, and a control plane needs a dozen.
	if d.format == v1beta4 {
		c.EncryptionAlgorithm = "ECDSA-P256"
	} else {
		c.FeatureGates = map[string]bool{"PublicKeysECDSA": true}
	}
}

func (d defaults) tuneKubelet(c *kubeletConfiguration) {
	if scale := d.TimeoutScale(); scale > 1 {
		c.RuntimeRequestTimeout = scale.Duration(120)
	}
}

func (defaults) tuneProxy(c *kubeProxyConfiguration) { c.IPTables.MinSyncPeriod = "100ms" }

// tuned returns a document with our settings, unless the config says not to.
func tuned[T any](d defaults, document T, tune func(*T)) T {
	if !d.Config.NoTuning {
		tune(&document)
	}
	return document
}

// yieldLeaderElection takes all of our election settings back where the user has any of
// their own: the three must fit together, and flags would overrule a scheduler's config file.
func (d defaults) yieldLeaderElection(document patch.Object, patched clusterConfiguration) patch.Object {
	components := map[string]component{"controllerManager": patched.ControllerManager, "scheduler": patched.Scheduler}
	for name, c := range components {
		ours := patch.Object{}
		for flag := range slices.Chunk(d.LeaderElection(), 2) {
			if c.ExtraArgs.get(flag[0]) == flag[1] {
				ours[flag[0]] = nil
			}
		}
		if len(ours) < len(d.LeaderElection())/2 || c.ExtraArgs.get("config") != "" {
			document = d.merge(document, patch.At(ours, name, "extraArgs"))
		}
	}
	return document
}

// patchFile sorts before any file that a user might name for the same target, so that theirs wins.
func patchFile(target, patchType string, content any) tarstream.File {
	data, _ := json.Marshal(content) // Ours are all of plain types.
	name := fmt.Sprintf("%s/%s!kindlike+%s.json", PatchesDir, target, patchType)
	return tarstream.File{Path: name, Mode: 0o644, Data: data}
}

// podPatches are for a control plane's pods.
func (d defaults) podPatches(patched clusterConfiguration) (files []tarstream.File) {
	if d.Config.NoTuning {
		return nil
	}
	pods := map[string]component{"kube-controller-manager": patched.ControllerManager, "kube-scheduler": patched.Scheduler}
	for name, c := range pods {
		if c.ExtraArgs.get("cert-dir") == "" {
			files = append(files, servingCertPatch(name))
		}
	}
	pods["kube-apiserver"], pods["etcd"] = patched.APIServer, patched.Etcd.Local
	for _, name := range slices.Sorted(maps.Keys(pods)) {
		container := d.probes(name)
		// Collecting garbage half as often saves some of a create's CPU time. A host's memory may be scarce.
		if d.SharedKernel && !slices.ContainsFunc(pods[name].ExtraEnvs, func(env arg) bool { return env.Name == "GOGC" }) {
			container.WithEnv(corev1apply.EnvVar().WithName("GOGC").WithValue("200"))
		}
		files = append(files, patchFile(name, "strategic", podWith(container)))
	}
	// Older kubeadm cannot patch CoreDNS.
	if d.member.Version.Minor >= 31 {
		files = append(files, d.coreDNSPatch())
	}
	return files
}

// operation is one of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

func servingCertPatch(component string) tarstream.File {
	const volume = "serving-cert"
	dir := path.Join(ServingCertsDir, component)
	source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}
	return patchFile(component, "json", []operation{
		{"add", "/spec/volumes/-", corev1.Volume{Name: volume, VolumeSource: source}},
		{"add", "/spec/containers/0/volumeMounts/-", corev1.VolumeMount{Name: volume, MountPath: dir, ReadOnly: true}},
		{"add", "/spec/containers/0/command/-", "--cert-dir=" + dir},
	})
}

// probes makes a control plane pod's first probes come every second instead of every ten. They also
// keep a starved machine from restarting a control plane that is only slow.
func (d defaults) probes(pod string) *corev1apply.ContainerApplyConfiguration {
	timeout := int32(max(d.CreateTimeout, 5*time.Minute).Seconds())
	second := d.probeSecond()
	container := corev1apply.Container().WithName(pod).WithStartupProbe(every(second, timeout).WithInitialDelaySeconds(0))
	// On a host, one that hangs is to be restarted as soon as kubeadm would have it.
	if d.SharedKernel {
		container.WithLivenessProbe(every(10*second, timeout))
	}
	// Only this one has a readiness probe in every version.
	if pod == "kube-apiserver" {
		container.WithReadinessProbe(every(second, 3*second))
	}
	return container
}

func (d defaults) coreDNSPatch() tarstream.File {
	second := d.probeSecond()
	container := corev1apply.Container().WithName("coredns").
		WithReadinessProbe(every(second, 30*second).WithTimeoutSeconds(second)).
		WithLivenessProbe(every(10*second, 50*second).WithTimeoutSeconds(5 * second))
	spec := appsv1apply.DeploymentSpec().WithTemplate(podWith(container))
	return patchFile("corednsdeployment", "strategic", appsv1apply.DeploymentApplyConfiguration{Spec: spec})
}

// probeSecond is longer on a slow machine.
func (d defaults) probeSecond() int32 { return int32(d.TimeoutScale().Seconds(1)) }

func every(period, within int32) *corev1apply.ProbeApplyConfiguration {
	return corev1apply.Probe().WithPeriodSeconds(period).WithFailureThreshold(within / period)
}

func podWith(container *corev1apply.ContainerApplyConfiguration) *corev1apply.PodTemplateSpecApplyConfiguration {
	return corev1apply.PodTemplateSpec().WithSpec(corev1apply.PodSpec().WithContainers(container))
}
