# shellcheck shell=bash
# Installing and starting a Docker engine. Needs common.sh and apt.sh.

readonly private_engine=/opt/kindlike/engine
readonly engine_log=/var/log/kindlike-dockerd.log

engine_answers() { have docker && docker version >/dev/null 2>&1; }

has_every_capability() {
  local held last
  held=$(awk '$1 == "CapBnd:" { print $2 }' /proc/self/status)
  last=$(</proc/sys/kernel/cap_last_cap)
  (((16#$held) == (1 << (last + 1)) - 1))
}

# Engines before 23 ask for every capability for a privileged container, which
# fails in a sandbox that withholds one.
engine_suits_machine() {
  local version=$1
  has_every_capability || dpkg --compare-versions "$version" ge 23
}

installed_engine_version() { dockerd --version | sed -E 's/^Docker version ([0-9.]+).*/\1/'; }

offered_engine_version() {
  apt_update
  apt-cache policy docker.io | awk '$1 == "Candidate:" { print $2 }'
}

install_engine() {
  apt_ensure ca-certificates procps iproute2 iptables nftables
  [[ ! -x $private_engine/usr/sbin/dockerd ]] || return 0
  if have dockerd; then
    engine_suits_machine "$(installed_engine_version)" && return 0
  elif engine_suits_machine "$(offered_engine_version)"; then
    apt_ensure docker.io
    have docker || apt_ensure docker-cli
    return 0
  fi
  say "This machine withholds a capability that its own Docker package needs; unpacking Debian 13's in $private_engine"
  apt_ensure containerd runc tini debian-archive-keyring
  apt_unpack_from trixie docker.io "$private_engine"
  if ! have docker; then
    apt_unpack_from trixie docker-cli "$private_engine"
    as_root ln -s "$private_engine/usr/bin/docker" /usr/local/bin/docker
  fi
}

start_engine() {
  say "Starting the Docker engine"
  if [[ -d /run/systemd/system && ! -d $private_engine ]]; then
    as_root systemctl start docker
    return
  fi
  # A pid file left by a killed engine can name an unrelated live process, which blocks the start.
  pgrep -x dockerd >/dev/null || as_root rm -f /var/run/docker.pid /var/run/docker/containerd/containerd.pid
  # shellcheck disable=SC2016 # $1 belongs to the inner shell.
  as_root env "PATH=$private_engine/usr/sbin:$private_engine/usr/bin:$PATH" \
    setsid --fork sh -c 'exec dockerd </dev/null >"$1" 2>&1' sh "$engine_log"
}

wait_for_engine() {
  local deadline=$((SECONDS + 90))
  until as_root docker version >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "the engine did not start; see $engine_log or 'journalctl -u docker'"
    sleep 0.2
  done
}

# Group membership starts at the next login; the ACL covers this one.
grant_engine_access() {
  local user
  user=$(id -un)
  say "Adding $user to the docker group, which is as powerful as root"
  apt_ensure acl
  as_root groupadd --force --system docker
  as_root usermod --append --groups docker "$user"
  as_root setfacl --modify "user:$user:rw" /var/run/docker.sock
}

ensure_engine() {
  engine_answers && return 0
  [[ -z ${DOCKER_HOST:-} ]] || die "no engine answers at DOCKER_HOST=$DOCKER_HOST; start it, or unset the variable"
  if ! as_root docker version >/dev/null 2>&1; then
    install_engine
    start_engine
    wait_for_engine
  fi
  engine_answers || grant_engine_access
  engine_answers || die "the engine runs, but 'docker version' fails; check 'docker context ls'"
}
