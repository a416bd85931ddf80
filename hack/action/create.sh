#!/usr/bin/env bash
# The GitHub Action's last step. ARGS is split into words as a shell would, and nothing in it is expanded.
set -euo pipefail

printf '%s' "$ARGS" | xargs kindlike create cluster --name "$NAME" --config "$CONFIG" --kubernetes-version "$KUBERNETES_VERSION"
# The name may have come from the config.
if [[ -z $NAME ]] && context=$(kubectl config current-context 2>/dev/null) && [[ $context == kind-* ]]; then
  NAME=${context#kind-}
fi
echo "KIND_CLUSTER_NAME=$NAME" >>"$GITHUB_ENV"
