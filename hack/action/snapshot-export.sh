#!/usr/bin/env bash
# The first step of the action save-snapshot: writes the cache's file, and puts out its key, unless the cache has it.
set -euo pipefail
# shellcheck source=hack/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"

key=${KINDLIKE_ACTION_CACHE_KEY:-}
if [[ -z $key ]]; then
  die "there is no key to save the snapshot under; run the kindlike action first, with the input 'snapshot-key'"
fi
if [[ ${KINDLIKE_ACTION_CACHE_HIT:-} == true ]]; then
  say "The cluster came from the cached snapshot, so there is nothing to save"
  exit
fi
# A self-hosted runner must not keep the snapshot, or its name, for the next job.
KINDLIKE_DATA_DIR=$(mktemp -d "$RUNNER_TEMP/kindlike-store.XXXXXX")
export KINDLIKE_DATA_DIR
trap 'rm -rf "$KINDLIKE_DATA_DIR"' EXIT
kindlike create snapshot ci
kindlike export snapshot ci "$RUNNER_TEMP/$key"
echo "key=$key" >>"$GITHUB_OUTPUT"
