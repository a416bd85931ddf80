#!/bin/bash
# Finishes a node image: unpacks the archives in /kind/preload into containerd's store.
# Its arguments are the images whose tags may differ from those that kubeadm asks for.
set -euo pipefail

readonly store=/var/lib/containerd
readonly shelf=/usr/share/kindlike

systemctl enable containerd.service kubelet.service
mkdir -p /etc/kubernetes/manifests /etc/cni/net.d

containerd --log-level warn &
daemon=$!
until [[ -S /run/containerd/containerd.sock ]]; do
  kill -0 "$daemon"
  sleep 0.1
done
export CONTAINERD_NAMESPACE=k8s.io
for archive in /kind/preload/*.tar; do
  ctr --connect-timeout 10m images import --local --platform "linux/$(uname -m)" --snapshotter overlayfs "$archive"
done

# kind, and a kubeadm run by hand, ask for the default tags. Where ours differ, add those as aliases.
defaults=$(kubeadm config images list --kubernetes-version "$(</kind/version)")
for wanted in $defaults; do
  for ours in "$@"; do
    if [[ ${ours%:*} == "${wanted%:*}" && $ours != "$wanted" ]]; then
      ctr images tag --local "$ours" "$wanted"
    fi
  done
done

kill "$daemon"
wait "$daemon"

# Docker copies /var for every node. With the layers moved out and linked, all nodes share them.
shelve() {
  mkdir -p "$shelf/$(dirname "$2")"
  mv "$1" "$shelf/$2"
  ln -s "$shelf/$2" "$1"
}
for snapshot in "$store"/io.containerd.snapshotter.v1.overlayfs/snapshots/*; do
  # A shelved layer gets no ID mapping in a pod with a user namespace. So small ones stay: busybox,
  # pause, and each image's top layer, which has the directories that mount points are made in.
  if (($(du -sm "$snapshot/fs" | cut -f1) > 6)); then
    shelve "$snapshot/fs" "snapshots/$(basename "$snapshot")"
  fi
done
find "$store/io.containerd.content.v1.content/blobs" -type f -size +64k | while read -r blob; do
  shelve "$blob" "blobs/$(basename "$blob")"
done

rm -rf /kind/preload /run/containerd "$0"
