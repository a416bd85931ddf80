#!/usr/bin/env bash
# Installs what is missing for one purpose. Safe to run again: it leaves alone whatever already works.
#
#   engine     a Docker engine that answers; where one does, this needs no root
#   packages   the tools of the 'packages' source
#   tests      both, and what the tests need (the default)
#   database   Helm and PostgreSQL, in bin/tools; the specs that need them ask for this
set -euo pipefail
cd "$(dirname "$0")"
source lib/common.sh
source lib/apt.sh
source lib/engine.sh

purpose=${1:-tests}
[[ $purpose =~ ^(engine|packages|tests|database)$ ]] ||
  die "cannot set up '$purpose'; choose engine, packages, tests or database"
have go || die "Go is not installed; see https://go.dev/doc/install"

if [[ $purpose == database ]]; then
  database=$(dirname "$(pwd -P)")/bin/tools/database
  if [[ ! -x $database/bin/helm || ! -x $database/bin/postgres ]]; then
    have micromamba || die "Helm and PostgreSQL are installed with micromamba; see https://mamba.readthedocs.io"
    conda_install "$database" kubernetes-helm=4.2 postgresql=18
  fi
  exit 0
fi

if ! have apt-get || ! have dpkg-query; then
  [[ $purpose != packages ]] || die "install mmdebstrap and micromamba, then run this again"
  engine_answers || die "no Docker engine answers. Install and start Docker (https://docs.docker.com/get-docker/), then run this again.
For 'make test', on Linux, also install shellcheck, iptables, mmdebstrap and micromamba."
  exit 0
fi

ensure_packages_tools() {
  apt_ensure mmdebstrap debian-archive-keyring uidmap
  if ! have micromamba && ! have mamba && ! have conda; then
    if apt_offers micromamba; then
      apt_ensure micromamba
    else
      say "micromamba is not installed. Only '--source packages' needs it; see https://mamba.readthedocs.io"
    fi
  fi
}

# Debian 12's own Podman asks for more processes than a sandbox allows.
ensure_podman() {
  local podman
  podman=$(dirname "$PWD")/bin/tools/podman
  if have micromamba && { [[ -x /usr/lib/podman/aardvark-dns ]] || apt_offers aardvark-dns; }; then
    apt_ensure aardvark-dns
    [[ -x $podman/bin/podman ]] || conda_install "$podman" podman=5.8.2
  fi
}

case $purpose in
  engine) ensure_engine ;;
  packages) ensure_packages_tools ;;
  tests)
    apt_ensure ca-certificates procps iproute2 iptables nftables shellcheck openssh-client
    # For the race detector.
    have cc || apt_ensure gcc libc6-dev
    ensure_engine
    # The tests prefer node images from that source.
    ensure_packages_tools
    ensure_podman
    ;;
esac
