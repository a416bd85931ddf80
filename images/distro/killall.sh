#!/bin/sh
# Stops @NAME@ and all of its pods, and keeps their data. Its argument is the seconds that pods have to end.
set -eu
PATH=/opt/kindlike/bin:$PATH
export CONTAINER_RUNTIME_ENDPOINT=unix:///run/containerd/containerd.sock
unit=@UNIT@
grace=${1:-10}

pods_run() {
  find /sys/fs/cgroup/kubepods.slice /sys/fs/cgroup/systemd/kubepods.slice -name cgroup.procs -exec cat {} + 2>/dev/null |
    grep -q .
}

systemctl cat "$unit" >/dev/null 2>&1 || exit 0
systemctl stop "$unit"
if [ ! -L /run/containerd/containerd.sock ] && systemctl is-active --quiet containerd; then
  crictl ps --quiet | xargs -r -n 1 -P 0 crictl --timeout=1m stop --timeout="$grace"
  crictl pods --quiet --state=ready | xargs -r -n 1 -P 0 crictl --timeout=1m stopp
elif systemctl is-active --quiet kubepods.slice; then
  # An embedded containerd has stopped with the unit, and left its pods running.
  # Stopping the slice would kill them on systemd's timer, and would go on if this script were ended.
  systemctl kill --signal=TERM kubepods.slice 2>/dev/null || true
  deadline=$(($(date +%s) + grace))
  while pods_run && [ "$(date +%s)" -lt "$deadline" ]; do sleep 0.1; done
  systemctl kill --signal=KILL kubepods.slice 2>/dev/null || true
  systemctl stop kubepods.slice
fi
# What is left in the unit are shims, and processes that outstayed the stop. With none, this fails.
systemctl kill --signal=KILL "$unit" 2>/dev/null || true
