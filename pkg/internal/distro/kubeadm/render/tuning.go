package render

import (
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/patch"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// This file holds the settings that differ from kubeadm's only to save time. The manual lists them.

// controllerRate lets the controllers make a new cluster's objects without throttling themselves.
var controllerRate = []string{"kube-api-qps", "200", "kube-api-burst", "400"}

// proxySyncPeriod is the least time between two updates of the Service rules.
const proxySyncPeriod = "100ms"

// yieldLeaderElection takes all of our election settings back where the user has any of
// their own: the three must fit together, and flags would overrule a scheduler's config file.
func (d defaults) yieldLeaderElection(document patch.Object, patched clusterConfiguration) patch.Object {
	for name, args := range map[string]extraArgs{"controllerManager": patched.ControllerManager.ExtraArgs, "scheduler": patched.Scheduler.ExtraArgs} {
		ours := patch.Object{}
		for flag := range slices.Chunk(d.LeaderElection(), 2) {
			if args.get(flag[0]) == flag[1] {
				ours[flag[0]] = nil
			}
		}
		if len(ours) < len(d.LeaderElection())/2 || args.get("config") != "" {
			document = d.merge(document, patch.At(ours, name, "extraArgs"))
		}
	}
	return document
}

// patchFile sorts before any file that a user might name for the same target, so that theirs wins.
func patchFile(target, patchType string, content []byte) tarstream.File {
	return tarstream.File{Path: fmt.Sprintf("%s/%s!kindlike+%s.json", PatchesDir, target, patchType), Mode: 0o644, Data: content}
}

// probePatches make the first probes come every second instead of every ten. They also
// keep a starved machine from restarting a control plane that is only slow.
func (d defaults) probePatches() (files []tarstream.File) {
	seconds, period := int(d.patience().Seconds()), d.Pace().Seconds(1)
	for _, pod := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		var readiness string
		if period > 1 && (pod == "etcd" || pod == "kube-apiserver") {
			readiness = fmt.Sprintf(`"readinessProbe":{"periodSeconds":%d},`, period)
		}
		files = append(files, patchFile(pod, "strategic", fmt.Appendf(nil, `{"spec":{"containers":[{"name":%q,%s`+
			`"startupProbe":{"initialDelaySeconds":0,"periodSeconds":%d,"failureThreshold":%d},`+
			`"livenessProbe":{"periodSeconds":%d,"failureThreshold":%d}}]}}`, pod, readiness, period, seconds/period, 10*period, seconds/(10*period))))
	}
	// Older kubeadm cannot patch CoreDNS.
	if d.member.Version.Minor >= 31 {
		files = append(files, patchFile("corednsdeployment", "strategic",
			fmt.Appendf(nil, `{"spec":{"template":{"spec":{"containers":[{"name":"coredns","readinessProbe":{"periodSeconds":%d,"timeoutSeconds":%[1]d,"failureThreshold":30},`+
				`"livenessProbe":{"periodSeconds":%d,"timeoutSeconds":%d}}]}}}}`, period, 10*period, 5*period)))
	}
	return files
}
