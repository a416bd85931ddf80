name: kindlike
description: Create a Kubernetes test cluster, and cache its node image
branding: {icon: box, color: green}

inputs:
  version:
    description: The release of kindlike to download, such as v0.1.0. Without it, the action's own source is built, which needs any Go from 1.21 on.
    default: ""
  name:
    description: The cluster's name, which later steps get as KIND_CLUSTER_NAME. The default is the config's, or "kind".
    default: ""
  config:
    description: The path of a config file, kindlike's or kind's.
    default: ""
  kubernetes-version:
    description: Such as 1.34 or 1.34.3.
    default: ""
  args:
    description: Further flags for "kindlike create cluster", such as "--workers 2 --registry".
    default: ""
  cache:
    description: Whether to keep the node image in the Actions cache. Turn it off if the config names its own images.
    default: "true"
  snapshot-key:
    description: >-
      With a key, the cluster is created from the snapshot that the action save-snapshot has cached under it, if there
      is one. The snapshot holds the cluster's Secrets, and anyone who can open a pull request can read the cache.
    default: ""

outputs:
  snapshot-hit:
    description: Is "true" if the cluster was created from a cached snapshot, and otherwise "false".
    value: ${{ steps.snapshot.outputs.cache-hit == 'true' }}

runs:
  using: composite
  steps:
  - id: install
    shell: bash
    run: '"$GITHUB_ACTION_PATH/hack/action/install.sh"'
    env:
      VERSION: ${{ inputs.version }}
      RELEASES: ${{ github.server_url }}/${{ github.action_repository || github.repository }}/releases/download
      KUBERNETES_VERSION: ${{ inputs.kubernetes-version }}
  - id: restore
    if: inputs.cache == 'true'
    uses: actions/cache/restore@v5
    with:
      key: ${{ steps.install.outputs.key }}
      path: ${{ runner.temp }}/${{ steps.install.outputs.key }}.tar
  - if: inputs.cache == 'true'
    shell: bash
    run: '"$GITHUB_ACTION_PATH/hack/action/image.sh"'
    env:
      ARCHIVE: ${{ runner.temp }}/${{ steps.install.outputs.key }}.tar
      KUBERNETES_VERSION: ${{ inputs.kubernetes-version }}
  # Saving now, and not when the job ends, keeps the image also when the tests fail.
  - if: inputs.cache == 'true' && steps.restore.outputs.cache-hit != 'true'
    uses: actions/cache/save@v5
    with:
      key: ${{ steps.install.outputs.key }}
      path: ${{ runner.temp }}/${{ steps.install.outputs.key }}.tar
  - id: name-snapshot
    if: inputs.snapshot-key != ''
    shell: bash
    run: '"$GITHUB_ACTION_PATH/hack/action/snapshot-key.sh"'
    env:
      SNAPSHOT_KEY: ${{ inputs.snapshot-key }}
      IMAGE_KEY: ${{ steps.install.outputs.key }}
      CONFIG: ${{ inputs.config }}
      ARGS: ${{ inputs.args }}
  - id: snapshot
    if: inputs.snapshot-key != ''
    uses: actions/cache/restore@v5
    with:
      key: ${{ steps.name-snapshot.outputs.key }}
      path: ${{ runner.temp }}/${{ steps.name-snapshot.outputs.key }}
  - shell: bash
    run: '"$GITHUB_ACTION_PATH/hack/action/create.sh"'
    env:
      CACHE_KEY: ${{ steps.name-snapshot.outputs.key }}
      CACHE_HIT: ${{ steps.snapshot.outputs.cache-hit }}
      NAME: ${{ inputs.name }}
      CONFIG: ${{ inputs.config }}
      KUBERNETES_VERSION: ${{ inputs.kubernetes-version }}
      ARGS: ${{ inputs.args }}
