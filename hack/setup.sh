#!/usr/bin/env bash
# Installs what kindlike and its tests need, and starts a Docker engine if none answers.
# Safe to run again: it leaves alone whatever already works.
set -euo pipefail
cd "$(dirname "$0")"
source lib/common.sh
source lib/apt.sh
source lib/engine.sh

have go || die "Go is not installed; see https://go.dev/doc/install"

if ! have apt-get || ! have dpkg-query; then
  engine_answers || die "no Docker engine answers. Install and start Docker (https://docs.docker.com/get-docker/), then run this again.
For 'make test', on Linux, also install shellcheck, iptables, mmdebstrap and micromamba."
  exit 0
fi

apt_ensure ca-certificates procps iproute2 iptables nftables shellcheck openssh-client
# For the race detector.
have cc || apt_ensure gcc libc6-dev
ensure_engine

# For node images from the 'packages' source, which the tests prefer.
apt_ensure mmdebstrap debian-archive-keyring uidmap
if ! have micromamba && ! have mamba && ! have conda; then
  if apt_offers micromamba; then
    apt_ensure micromamba
  else
    say "micromamba is not installed. Only '--source packages' needs it; see https://mamba.readthedocs.io"
  fi
fi

# For the specs about Podman. Debian 12's own asks for more processes than a sandbox allows.
podman=$(dirname "$PWD")/bin/tools/podman
if have micromamba && { [[ -x /usr/lib/podman/aardvark-dns ]] || apt_offers aardvark-dns; }; then
  apt_ensure aardvark-dns
  [[ -x $podman/bin/podman ]] || conda_install "$podman" podman=5.8.2
fi
