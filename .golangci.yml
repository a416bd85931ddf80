version: "2"

run:
  build-tags: [e2e]

linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - depguard
  - durationcheck
  - errorlint
  - ginkgolinter
  - gocognit
  - gocritic
  - lll
  - misspell
  - nolintlint
  - revive
  - unconvert
  - unparam
  - usestdlibvars
  settings:
    gocognit:
      min-complexity: 20
    lll:
      line-length: 120
    # The layers of site/architecture.md.
    depguard:
      rules:
        base:
          list-mode: lax
          files: ['**/pkg/internal/{input,secret,tarstream,task}/**']
          deny:
          - {pkg: github.com/kindlike/kindlike/pkg/internal/artifact, desc: &base the bottom layer knows no other}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/engine, desc: *base}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/node, desc: *base}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/kube, desc: *base}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/distro, desc: *base}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/provider, desc: *base}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/snapshot, desc: *base}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/lifecycle, desc: *base}
        artifact:
          list-mode: lax
          files: ['**/pkg/internal/artifact/**', '!**/pkg/internal/artifact/nodeimage/**']
          allow:
          - github.com/kindlike/kindlike/pkg/internal/kube/kubeversion
          deny:
          - {pkg: github.com/kindlike/kindlike/pkg/internal/engine, desc: &artifact only the image build needs an engine or a node}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/node, desc: *artifact}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/kube, desc: *artifact}
        machines:
          list-mode: lax
          files: ['**/pkg/internal/{artifact,engine,node}/**']
          allow:
          - github.com/kindlike/kindlike/pkg/internal/kube/kubeversion
          deny:
          - {pkg: github.com/kindlike/kindlike/pkg/internal/kube, desc: &machines only kube and what is above it talk to a cluster}
        snapshot:
          list-mode: lax
          files: ['**/pkg/internal/{artifact,engine,node,kube}/**', '!**/pkg/internal/node/imageload/**']
          deny:
          - {pkg: github.com/kindlike/kindlike/pkg/internal/snapshot, desc: below snapshots only the image loader reads and writes them}
        shared:
          list-mode: lax
          files: ['**/pkg/internal/{artifact,engine,node,kube,snapshot}/**']
          deny:
          - {pkg: github.com/kindlike/kindlike/pkg/internal/distro, desc: &shared providers and distributions share these}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/provider, desc: *shared}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/lifecycle, desc: *shared}
        distro:
          list-mode: lax
          files: ['**/pkg/internal/distro/**']
          deny:
          - {pkg: github.com/kindlike/kindlike/pkg/internal/provider, desc: &distro a distribution knows only nodes}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/engine, desc: *distro}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/lifecycle, desc: *distro}
        provider:
          list-mode: lax
          files: ['**/pkg/internal/provider/**']
          deny:
          - {pkg: github.com/kindlike/kindlike/pkg/internal/distro, desc: &provider a provider knows only host requirements}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/lifecycle, desc: *provider}
        seams:
          list-mode: lax
          files: ['**/pkg/internal/lifecycle/**', '**/pkg/cluster/**', '**/pkg/clustertest/**']
          allow:
          - github.com/kindlike/kindlike/pkg/internal/provider/backends
          deny:
          - {pkg: github.com/kindlike/kindlike/pkg/internal/provider/, desc: &seams go through the interfaces; backends and drivers pick an implementation}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/distro/kubeadm, desc: *seams}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/distro/k0s, desc: *seams}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/distro/k3s, desc: *seams}
          - {pkg: github.com/kindlike/kindlike/pkg/internal/distro/singlebinary, desc: *seams}
  exclusions:
    presets: [std-error-handling]
    rules:
    # Ginkgo and Gomega are made to be imported this way.
    - path: ^e2e/|_test\.go$
      text: dot-imports

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/kindlike/kindlike]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
