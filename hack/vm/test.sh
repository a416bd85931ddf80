#!/usr/bin/env bash
# Makes a one-node cluster in a QEMU guest, which has cgroup v2, every capability and Debian's kernel.
# With the argument "network", it runs only the agent's tests of the pod network and of faults,
# on that kernel's WireGuard and netem.
# The guest has no network. Its disk is kept in .vm, so later runs skip most of the work.
set -euo pipefail
cd "$(dirname "$0")/../.."
source hack/lib/common.sh
source hack/lib/apt.sh

readonly work=$PWD/.vm
readonly share=$work/share

[[ $(uname -m) == x86_64 ]] || die "the test VM needs an x86-64 host, because it boots this machine's node image"
have apt-get || die "the test VM needs Debian or Ubuntu"
apt_ensure qemu-system-x86 e2fsprogs faketime

make_disk() {
  local root=$work/root mirror
  say "Making the guest's disk"
  apt_update
  mirror=$(debian_mirror)
  as_root rm -rf --one-file-system "$root"
  as_root mmdebstrap --variant=apt \
    --include=linux-image-amd64,systemd,systemd-sysv,udev,dbus,kmod,docker.io,docker-cli,iptables,iproute2,procps \
    trixie "$root" ${mirror:+"$mirror"}
  as_root install -m 644 hack/vm/guest.service "$root/etc/systemd/system/"
  as_root ln -s ../guest.service "$root/etc/systemd/system/multi-user.target.wants/"
  as_root install -o "$(id -u)" -m 644 "$root"/boot/vmlinuz-* "$work/kernel"
  as_root install -o "$(id -u)" -m 644 "$root"/boot/initrd.img-* "$work/initrd"
  truncate --size 16G "$work/disk.new"
  as_root mke2fs -q -F -t ext4 -d "$root" "$work/disk.new"
  as_root rm -rf --one-file-system "$root"
  mv "$work/disk.new" "$work/disk"
}

mkdir -p "$share"
[[ -f $work/disk ]] || make_disk

echo "${1:-all}" >"$share/scope"
if [[ ${1:-} != network ]]; then
  image=$(bin/kindlike build node-image --source "${KINDLIKE_SOURCE:-packages}")
  if [[ $(cat "$share/image-name" 2>/dev/null) != "$image" ]]; then
    say "Saving $image for the guest"
    docker save --output "$share/image.tar" "$image"
    echo "$image" >"$share/image-name"
  fi
  install bin/kindlike "$share/"
fi
install hack/vm/guest.sh "$share/"
CGO_ENABLED=0 go test -c -o "$share/agent.test" ./images/agent/podnet
CGO_ENABLED=0 go test -c -o "$share/faults.test" ./images/agent/faults
rm -f "$share/passed"

# A kernel that distrusts the emulated TSC reads a device for each look at the clock, and Go programs look all the time.
kernel_args=(root=/dev/vda rw console=ttyS0 mitigations=off panic=-1 tsc=reliable clocksource=tsc)

# Emulated on a slow host, what an idle cluster does every second takes more than a second, and pods starve.
slow_clock=(faketime -m -f '+0 x0.25')

say "Booting the guest; under software emulation a cluster takes 10 to 25 minutes"
"${slow_clock[@]}" timeout --foreground 2h qemu-system-x86_64 \
  -accel tcg,thread=multi -machine q35 -cpu Nehalem -smp 2 -m 6G -nic none \
  -display none -monitor none -no-reboot -serial "file:$work/console.log" -serial stdio \
  -kernel "$work/kernel" -initrd "$work/initrd" -append "${kernel_args[*]}" \
  -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" -device virtio-rng-pci \
  -virtfs "local,path=$share,mount_tag=share,security_model=none" </dev/null

[[ -f $share/passed ]] || die "the test failed in the guest; its console is in $work/console.log"
say "Passed in the guest"
