#!/bin/sh
# Prints what there is to know about a host, as lines of "key value". It writes nothing.
# Its first argument is the directory that containerd's data would go in. Any others are the distribution's install markers.

say() { printf '%s %s\n' "$1" "$2"; }
each() { while IFS= read -r line; do say "$1" "$line"; done; }
has() { command -v "$1" >/dev/null 2>&1; }

say time "$(date +%s)"
say arch "$(uname -m)"
say hostname "$(uname -n)"
say machine-id "$(cat /etc/machine-id 2>/dev/null)"
say cpus "$(nproc)"
[ -d /run/systemd/system ] && say systemd yes
sed -n 's/^MemTotal: *\([0-9]*\).*/\1/p' /proc/meminfo | each memory-kb
sed 1d /proc/swaps | each swap
sed -n 's/^CapEff:[[:space:]]*//p' /proc/self/status | each capabilities
[ "$(cat /sys/fs/selinux/enforce 2>/dev/null)" = 1 ] && say selinux enforcing

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  tr ' ' '\n' </sys/fs/cgroup/cgroup.controllers | each cgroup
else
  sed -n 's/^\([a-z_]*\)[[:space:]].*[[:space:]]1$/\1/p' /proc/cgroups | each cgroup
fi

# A module counts if it is loaded, built in, or there to load.
for module in overlay:OVERLAY_FS vxlan:VXLAN wireguard:WIREGUARD veth:VETH nf_conntrack:NF_CONNTRACK ip_vs:IP_VS; do
  name=${module%:*}
  if [ -d "/sys/module/$name" ] || modprobe --dry-run --quiet "$name" 2>/dev/null ||
    gzip -dc /proc/config.gz 2>/dev/null | grep -q "^CONFIG_${module#*:}=y"; then
    say module "$name"
  fi
done

for binary in bash bridge conntrack containerd cp crictl ctr flock ip ip6tables iptables kubeadm kubectl kubelet \
  losetup mount nsenter runc sha256sum tar timeout unshare xargs; do
  has "$binary" && say binary "$binary"
  [ -e "/opt/kindlike/bin/$binary" ] && say own-binary "$binary"
done

[ -c /dev/net/tun ] && say tun yes
for manager in apt-get dnf; do
  has "$manager" && say package-manager "$manager"
done

for place in "$1" /opt; do
  dir=$place
  while [ ! -d "$dir" ]; do dir=$(dirname "$dir"); done
  say free-kb "$(df -Pk "$dir" | sed -n '2s/.* \([0-9][0-9]*\)  *[0-9-]*% .*/\1/p')"
  say free-percent "$(($(stat -f -c '%a * 100 / (%b + !%b)' "$dir")))"
  say filesystem "$(stat -f -c %T "$dir")"
done

if has ip; then
  ip -o address show scope global | sed 's/^[0-9]*: *\([^ ]*\) *inet6* \([^ ]*\).*/\1 \2/' | each address
  for family in -4 -6; do
    ip "$family" route show default | sed -n '1s/.* dev \([^ ]*\).*/\1/p' | each uplink
    ip -o "$family" route show table all 2>/dev/null | each route
  done
fi
# The fourth column is the state, and 0A is listening.
cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | sed -n 's/^ *[0-9]*: [0-9A-F]*:\([0-9A-F]*\) [0-9A-F:]* 0A .*/\1/p' | each tcp-port
cat /proc/net/udp /proc/net/udp6 2>/dev/null | sed -n 's/^ *[0-9]*: [0-9A-F]*:\([0-9A-F]*\) .*/\1/p' | each udp-port
sed -n 's/^nameserver[[:space:]]*//p' /etc/resolv.conf 2>/dev/null | each nameserver
systemctl is-active --quiet systemd-resolved 2>/dev/null && say resolved yes

# Any Kubernetes counts, whatever installed it.
shift
for path in "$@" /etc/kubernetes/kubelet.conf /etc/kubernetes/pki /etc/kubernetes/manifests/*.yaml /var/lib/kubelet/config.yaml \
  /var/lib/etcd/member /var/lib/rancher/k3s/agent /var/lib/rancher/rke2 /var/lib/k0s/bin; do
  [ -e "$path" ] && say kubernetes "$path"
done | sort -u
systemctl cat kubelet.service >/dev/null 2>&1 && say kubernetes kubelet.service
for path in /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist; do
  [ -e "$path" ] && say cni-config "$path"
done
for path in /etc/containerd/config.toml /etc/containerd/certs.d/* /root/.kube/config /etc/sysctl.d/90-kindlike.conf; do
  [ -e "$path" ] && say file "$path"
done

if has containerd && [ ! -e /opt/kindlike/bin/containerd ]; then
  say containerd-version "$(containerd --version | cut -d ' ' -f 3)"
  systemctl is-active --quiet containerd && [ -S /run/containerd/containerd.sock ] && say containerd-active yes
  containerd config dump 2>/dev/null | each containerd-config
fi
exit 0
