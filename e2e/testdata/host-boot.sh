#!/bin/sh
# Makes a privileged container enough like a machine of its own, and becomes systemd.
set -eu

mount -o remount,bind,ro /sys
mount --make-rshared /
[ -s /etc/machine-id ] || tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
ssh-keygen -A >/dev/null
[ ! -e /srv/packages/sources.list ] || cp /srv/packages/sources.list /etc/apt/sources.list

# Only the jump host keeps the engine's resolver, so only it knows the others by name.
if [ -n "${OTHER_SUBNET:-}" ]; then
  echo "nameserver $ROUTER" >/etc/resolv.conf
  ip route add "$OTHER_SUBNET" via "$ROUTER"
fi
exec /sbin/init
