package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// Registration is what a kubelet would put in its Node object if it made that itself, and what kubeadm would add.
type Registration struct {
	Name, ProviderID    string
	Labels, Annotations map[string]string
	Taints              []corev1.Taint
}

func (d defaults) registrationOf(from nodeRegistration, kubelet kubeletConfiguration, skipped []string) Registration {
	args := from.KubeletExtraArgs
	r := Registration{Name: cmp.Or(args.get("hostname-override"), from.Name, d.member.Name())}
	r.ProviderID = args.get("provider-id")

	r.Labels = map[string]string{corev1.LabelHostname: r.Name}
	if d.member.ControlPlane() && !slices.Contains(skipped, "mark-control-plane") {
		r.Labels[distro.ControlPlaneRole] = ""
		// One that is a worker too stays a target for load balancers.
		if !d.Schedulable(d.member) {
			r.Labels[corev1.LabelNodeExcludeBalancers] = ""
		}
	}
	if d.member.Version.Minor < 34 {
		// "kubeadm upgrade" reads this.
		r.Annotations = map[string]string{"kubeadm.alpha.kubernetes.io/cri-socket": cmp.Or(from.CRISocket, CRISocket)}
	}
	maps.Copy(r.Labels, d.member.Desired.Labels)
	for _, label := range listed(args.values("node-labels")) {
		key, value, _ := strings.Cut(label, "=")
		r.Labels[key] = value
	}

	taints := slices.Concat(from.Taints, kubelet.RegisterWithTaints)
	for _, text := range listed(args.values("register-with-taints")) {
		pair, effect, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	if args.get("cloud-provider") == "external" {
		const effect = corev1.TaintEffectNoSchedule
		taints = append(taints, corev1.Taint{Key: distro.UninitializedTaint, Value: "true", Effect: effect})
	}
	for _, taint := range taints {
		if !slices.ContainsFunc(r.Taints, func(have corev1.Taint) bool { return have.MatchTaint(&taint) }) {
			r.Taints = append(r.Taints, taint)
		}
	}
	return r
}

// labelsAndTaints leaves out what comes from patches,
// whose taints are often for a CNI plugin or a cloud provider to take away.
func (d defaults) labelsAndTaints(registered Registration) record.LabelsAndTaints {
	given := d.LabelsAndTaints(d.member)
	for key := range d.member.Desired.Labels {
		given.Labels[key] = registered.Labels[key]
	}
	given.Taints = slices.DeleteFunc(given.Taints, func(taint config.Taint) bool {
		return !slices.Contains(registered.Taints, distro.APITaint(taint))
	})
	return given
}

// listed splits the values of a flag that takes a list.
func listed(values []string) []string {
	return strings.FieldsFunc(strings.Join(values, ","), func(r rune) bool { return r == ',' || r == ' ' })
}

// checkConfigDir refuses a patch that would leave a Node with the whole machine's resources in place of its own.
func (d defaults) checkConfigDir(patched nodeRegistration) error {
	if dir := d.member.KubeletConfigDir(); dir != "" && patched.KubeletExtraArgs.get("config-dir") != dir {
		return fmt.Errorf("%s: needs the kubelet's config-dir, which a patch changes; "+
			"put your settings in a patch of the KubeletConfiguration",
			d.Config.Locate(fmt.Sprintf("nodes[%d].resources", d.member.Index)))
	}
	return nil
}
