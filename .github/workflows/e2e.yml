# Runs what needs the internet: upstream's own releases of Kubernetes, k0s and k3s.
name: e2e

on:
  push:
    branches: [main]
  schedule:
  - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  table:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        source: [packages, release]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 300
    env:
      KINDLIKE_E2E_SOURCE: ${{ matrix.source }}
      KINDLIKE_E2E_K0S: download
      KINDLIKE_E2E_K3S: download
    steps:
    - uses: actions/checkout@v7
      # Some specs build the first release.
      with: {fetch-depth: 0}
    - uses: actions/setup-go@v7
      with: {go-version-file: go.mod, cache: false}
    - uses: mamba-org/setup-micromamba@v3
      with: {init-shell: none}
    - name: Make room for the node images
      run: |
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet
        sudo sysctl -w fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=524288
    # Podman's specs need root.
    - run: sudo --preserve-env env "PATH=$PATH" GOFLAGS=-buildvcs=false make test-full

  action:
    runs-on: ubuntu-24.04
    steps:
    - uses: actions/checkout@v7
    - uses: ./
      with:
        name: ci
        args: --workers 1 --registry
    - run: kindlike status && kubectl get nodes
