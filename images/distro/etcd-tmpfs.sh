#!/bin/sh
# Keeps the data of an etcd that lies on a tmpfs on the node's disk while the node is off.
set -eu
dir=$(sed -n 's/^ *- --data-dir=//p' /etc/kubernetes/manifests/etcd.yaml | head -n 1)
saved=/var/lib/kindlike/etcd

case $1 in
save)
  # etcd syncs each write, so its files are whole however it ends.
  crictl ps --quiet --name '^etcd$' --label io.kubernetes.pod.namespace=kube-system | xargs -r crictl stop --timeout=0 >/dev/null
  rm -rf "$saved" "$saved.new"
  mkdir -p "${saved%/*}"
  cp -a -- "$dir" "$saved.new" || { rm -rf "$saved.new"; exit 1; }
  sync --file-system "$saved.new"
  mv "$saved.new" "$saved"
  ;;
restore)
  if [ ! -d "$dir/member" ]; then
    [ -d "$saved/member" ] || { echo "etcd's data was only in memory, in $dir, and the node lost its power" >&2; exit 1; }
    rm -rf -- "$dir/member.new"
    mkdir -p -- "$dir"
    chmod 700 -- "$dir"
    cp -a -- "$saved/member" "$dir/member.new"
    mv -- "$dir/member.new" "$dir/member"
  fi
  # After a crash, an old copy would bring the cluster back without its latest writes.
  rm -rf "$saved"
  ;;
esac
