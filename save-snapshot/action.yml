name: kindlike save-snapshot
description: >-
  Cache a snapshot of the cluster that the kindlike action has created, under that action's snapshot-key.
  The snapshot holds the cluster's Secrets, and anyone who can open a pull request can read the cache.

runs:
  using: composite
  steps:
  - id: export
    shell: bash
    run: '"$GITHUB_ACTION_PATH/../hack/action/snapshot-export.sh"'
  # The path is part of a cache entry's identity, so it must be the one that the kindlike action restores.
  - if: steps.export.outputs.key != ''
    uses: actions/cache/save@v5
    with:
      key: ${{ steps.export.outputs.key }}
      path: ${{ runner.temp }}/${{ steps.export.outputs.key }}
