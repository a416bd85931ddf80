#!/bin/sh
# Finishes the root filesystem in $1 as a host with OpenSSH, and a user who needs a password for sudo.
# Further arguments are packages that the host can install with no network.
set -eu

root=$1
install -m 755 "$(dirname "$0")/host-boot.sh" "$root/usr/local/sbin/host-boot"
chroot "$root" useradd --create-home --shell /bin/bash --groups sudo ops
echo "ops:it's a \$ecret" | chroot "$root" chpasswd
# A sudo that prompts in German must make no difference.
echo 'SetEnv LANG=C.UTF-8 LANGUAGE=de' >"$root/etc/ssh/sshd_config.d/language.conf"
rm -f "$root"/etc/ssh/ssh_host_* "$root/var/lib/dbus/machine-id"
: >"$root/etc/machine-id"

# The kernel and the hardware are the test machine's.
rm -rf "$root"/usr/lib/sysctl.d/* "$root"/usr/lib/modules-load.d/* "$root"/etc/systemd/system/timers.target.wants
for unit in getty.target systemd-binfmt.service proc-sys-fs-binfmt_misc.automount systemd-modules-load.service \
  systemd-firstboot.service systemd-pstore.service systemd-journald-audit.socket sys-kernel-config.mount \
  sys-kernel-debug.mount sys-kernel-tracing.mount docker-registry.service; do
  ln -sf /dev/null "$root/etc/systemd/system/$unit"
done

shift
[ $# -gt 0 ] || exit 0
mkdir -p "$root/srv/packages/partial"
APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install --quiet --yes --download-only --no-install-recommends \
  -o "Dir::Cache::Archives=$root/srv/packages" "$@"
cd "$root/srv/packages"
for package in *.deb; do
  # A version's epoch is escaped in the file's name, and apt would take that for a URL's escape.
  name=$(dpkg-deb --field "$package" Package).deb
  mv "$package" "$name"
  dpkg-deb --field "$name"
  printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$name" "$(stat -c %s "$name")" "$(sha256sum "$name" | cut -d ' ' -f 1)"
done >Packages
# mmdebstrap still needs its own sources. The host's boot puts this in their place.
echo 'deb [trusted=yes] file:/srv/packages ./' >sources.list
