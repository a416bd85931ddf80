#!/bin/bash
# Turns a Debian root filesystem into the base of node images. Its arguments are the packages to have.
set -euo pipefail

set -a
# shellcheck source=/dev/null
source /kind/apt.env
set +a
rm /kind/apt.env "$0"

if ! dpkg --status "$@" >/dev/null 2>&1; then
  if [[ -n ${mirror:-} ]]; then
    rm -f /etc/apt/sources.list.d/*
    echo "deb $mirror trixie main" >/etc/apt/sources.list
  fi
  apt-get update --error-on=any
  DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
fi

# A mirror's address may hold a password.
if grep -qs @ /etc/apt/sources.list; then
  sed -i -E 's|://[^/@]*@|://|' /etc/apt/sources.list
fi

# A node shares the host's kernel and hardware, so it starts none of the units that would touch them.
rm -rf /etc/systemd/system/*.wants /usr/lib/sysctl.d/* /usr/lib/modules-load.d/*
systemctl mask \
  dev-hugepages.mount getty.target kmod-static-nodes.service ldconfig.service modprobe@.service \
  proc-sys-fs-binfmt_misc.automount sys-fs-fuse-connections.mount sys-kernel-config.mount \
  sys-kernel-debug.mount sys-kernel-tracing.mount systemd-binfmt.service systemd-firstboot.service \
  systemd-hwdb-update.service systemd-journal-catalog-update.service systemd-journald-audit.socket \
  systemd-modules-load.service systemd-pstore.service systemd-sysusers.service \
  systemd-tmpfiles-setup-dev-early.service systemd-tmpfiles-setup-dev.service \
  systemd-udev-trigger.service systemd-udevd-control.socket systemd-udevd-kernel.socket \
  systemd-udevd.service systemd-update-done.service
# These look at the kernel's command line and the hardware, at boot and at each reload.
mkdir -p /etc/systemd/system-generators
for generator in debug getty gpt-auto hibernate-resume run ssh system-update tpm2; do
  ln -s /dev/null "/etc/systemd/system-generators/systemd-$generator-generator"
done
systemctl set-default multi-user.target

# Docker copies /var into a new volume for every node, so it has to be small.
rm -rf /var/cache/apt/* /var/cache/debconf/*-old /var/lib/apt/lists/* /var/lib/dpkg/*-old \
  /usr/share/info /usr/share/locale/* /usr/share/man
find /var/log -type f -delete
mv /var/lib/dpkg /usr/lib/dpkg-database
ln -s /usr/lib/dpkg-database /var/lib/dpkg

# Each node makes its own.
: >/etc/machine-id
