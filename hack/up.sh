#!/usr/bin/env bash
# Ends with a usable cluster: a new one, or the one that is there already.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/common.sh

name=${KIND_CLUSTER_NAME:-kind}
control_plane=$name-control-plane

# The tools of the 'packages' source need root, so they are installed only for a build that has turned to it.
ensure_node_image() {
  said=$(mktemp)
  trap 'rm -f "$said"' EXIT
  if ! bin/kindlike build node-image 2>&1 >/dev/null | tee "$said" >&2; then
    grep -q 'the packages source needs' "$said" || exit 1
    say "Installing those tools, and trying again"
    hack/setup.sh packages
    bin/kindlike build node-image >/dev/null
  fi
}

if bin/kindlike get clusters --quiet | grep -xF -- "$name" >/dev/null; then
  say "The cluster '$name' exists"
  bin/kindlike exec "$control_plane" -- kubectl wait nodes --all --for condition=Ready --timeout 2m </dev/null >/dev/null ||
    die "it is not usable; run 'bin/kindlike delete cluster --name $name', then 'make up' again"
  bin/kindlike export kubeconfig
else
  ensure_node_image
  bin/kindlike create cluster
fi
have kubectl || say "kubectl is not installed here, but the node has one: bin/kindlike exec $control_plane -- kubectl get nodes"
