# shellcheck shell=bash
# Helpers shared by the scripts in hack/. Source this file; do not run it.

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'ERROR: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif have sudo; then
    sudo "$@"
  else
    die "'$1' needs root and sudo is not installed; run this command as root"
  fi
}

# Administrative programs are not on an ordinary user's PATH on Debian.
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

# conda_install DIR ARGUMENT... makes DIR an environment with packages from conda-forge.
conda_install() {
  local dir=$1
  shift
  say "Installing $* in $dir"
  micromamba create --yes --quiet --prefix "$dir" --override-channels --channel conda-forge "$@"
}
