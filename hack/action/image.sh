#!/usr/bin/env bash
# The GitHub Action's second step: loads the node image from the cache's file, or else gets it and writes that file.
set -euo pipefail

if [[ -f $ARCHIVE ]]; then
  docker load --input "$ARCHIVE"
fi
image=$(kindlike build node-image --provider docker --kubernetes-version "$KUBERNETES_VERSION")
if [[ ! -f $ARCHIVE ]]; then
  docker save --output "$ARCHIVE" "$image"
fi
