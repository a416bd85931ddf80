package render

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// This file keeps a cluster working whose API server is stricter than kubeadm's.

// TCPProbesPatch is among a control plane's Files if its API server may refuse the kubelet's probes.
const TCPProbesPatch = PatchesDir + "/kube-apiserver!kindlike-tcp+strategic.json"

// ImagesEnv starts the agent's image service in our node images, and points the kubelet at it.
const ImagesEnv = "/etc/kindlike/images.env"

// hardenedFiles returns what a member needs, given the API server's flags.
func (d defaults) hardenedFiles(api extraArgs, controlPlane bool) (files []tarstream.File) {
	anonymous, err := strconv.ParseBool(api.get("anonymous-auth"))
	// An authentication config can turn anonymous requests off too, and only the node can read it.
	if controlPlane && ((err == nil && !anonymous) || api.get("authentication-config") != "") {
		files = append(files, tcpProbes())
	}
	alwaysPulls := slices.Contains(listed(api.values("enable-admission-plugins")), "AlwaysPullImages")
	if alwaysPulls && d.NodeImages && !d.member.KindImage {
		files = append(files, preloadedImages(d.member.Images))
	}
	return files
}

// tcpProbes replaces kubeadm's probes, which are anonymous. Answered with 401, they would
// keep the API server's pod from being ready, and have it killed every few minutes.
func tcpProbes() tarstream.File {
	probe := patch.Object{"httpGet": nil, "tcpSocket": patch.Object{"port": apiPort}}
	container := patch.Object{
		"name": "kube-apiserver", "startupProbe": probe, "livenessProbe": probe, "readinessProbe": probe,
	}
	file := patchFile("kube-apiserver", "strategic", patch.At([]any{container}, "spec", "containers"))
	file.Path = TCPProbesPatch
	return file
}

func preloadedImages(images bundle.Images) tarstream.File {
	// An add-on may come later, and the image service passes on the pull of an image that the node lacks.
	names := slices.Concat(slices.Sorted(maps.Values(images)), slices.Sorted(maps.Values(bundle.AddonImages)))
	// These are also there under whichever tag kubeadm asks for, or had asked for before an upgrade.
	for _, role := range []bundle.Role{bundle.CoreDNS, bundle.Proxy} {
		repository, _, _ := strings.Cut(images[role], ":")
		names = append(names, repository)
	}
	const text = "KUBELET_IMAGE_ARGS=--image-service-endpoint=unix:///run/kindlike-images.sock\nPRELOADED_IMAGES=%s\n"
	data := fmt.Appendf(nil, text, strings.Join(names, " "))
	return tarstream.File{Path: ImagesEnv, Mode: 0o644, Data: data}
}
