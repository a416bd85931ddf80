#!/usr/bin/env bash
# Names the cache entry of the GitHub Action's snapshot. A change in how the cluster is made gives another name.
set -euo pipefail
# shellcheck source=hack/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"

if [[ $ARGS == *--no-wait* ]]; then
  die "a snapshot is restored into a usable cluster; take --no-wait out of the input 'args'"
fi
if [[ -n $CONFIG && ! -f $CONFIG ]]; then
  die "the config $CONFIG is not a file; check the input 'config'"
fi
# The cache also matches the start of a key, and refuses commas. A hash has a fixed length, and none of those.
key=$({ printf '%s\0' "$SNAPSHOT_KEY" "$IMAGE_KEY" "$ARGS" && cat <"${CONFIG:-/dev/null}"; } | sha256sum)
echo "key=kindlike-snapshot-${key%% *}" >>"$GITHUB_OUTPUT"
