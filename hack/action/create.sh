#!/usr/bin/env bash
# The GitHub Action's last step. ARGS is split into words as a shell would, and nothing in it is expanded.
set -euo pipefail

flags=(--name "$NAME" --config "$CONFIG" --kubernetes-version "$KUBERNETES_VERSION")
if [[ $CACHE_HIT == true ]]; then
  flags+=(--from-snapshot "$RUNNER_TEMP/$CACHE_KEY")
fi
printf '%s' "$ARGS" | xargs kindlike create cluster "${flags[@]}"
# The name may have come from the config.
if [[ -z $NAME ]] && context=$(kubectl config current-context 2>/dev/null) && [[ $context == kind-* ]]; then
  NAME=${context#kind-}
fi
{
  echo "KIND_CLUSTER_NAME=$NAME"
  # These are for the action save-snapshot.
  echo "KINDLIKE_ACTION_CACHE_KEY=$CACHE_KEY"
  echo "KINDLIKE_ACTION_CACHE_HIT=$CACHE_HIT"
} >>"$GITHUB_ENV"
