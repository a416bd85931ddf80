#!/bin/sh
# Gives a k0s that has no binaries of its own those of the node.
# It takes k0s's data directory, and then images that have a binary in /usr/local/bin, each after that binary's name.
set -eu
export CONTAINERD_NAMESPACE=k8s.io
umask 022
mkdir -p "$1/bin"
cd "$1/bin"
shift

# k0s finds other binaries on its PATH, but runs these from here.
for binary in xtables-legacy-multi xtables-nft-multi; do
  found=$(command -v "$binary") || { echo "this k0s has no binaries of its own, and needs $binary; install it, or use an official k0s" >&2; exit 1; }
  ln -sf "$found" .
done

# Before 1.36, k0s starts its containerd only if there is a binary of this name, which nothing runs.
ln -sf /bin/false containerd-shim

while [ $# -gt 0 ]; do
  view=$(mktemp -d)
  snapshotter=overlayfs
  ctr images mount --snapshotter overlayfs "$2" "$view" >/dev/null 2>&1 || { snapshotter=native; ctr images mount --snapshotter native "$2" "$view" >/dev/null; }
  copied=0
  cp --remove-destination "$view/usr/local/bin/$1" . || copied=$?
  ctr images unmount --snapshotter "$snapshotter" --rm "$view" >/dev/null
  rmdir "$view"
  [ "$copied" = 0 ]
  shift 2
done
