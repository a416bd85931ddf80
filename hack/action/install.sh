#!/usr/bin/env bash
# The GitHub Action's first step: puts kindlike on the PATH, and names the cache entry of its node image.
set -euo pipefail
cd "$(dirname "$0")/../.."
source hack/lib/common.sh

dir=$RUNNER_TEMP/kindlike
mkdir -p "$dir"
if [[ -n $VERSION ]]; then
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) die "kindlike runs on amd64 and arm64 runners, and this is $(uname -m)" ;;
  esac
  tag=v${VERSION#v}
  archive=kindlike-$tag-linux-$arch.tar.gz
  cd "$dir"
  for file in "$archive" SHA256SUMS; do
    curl --fail --silent --show-error --location --retry 3 --output "$file" "$RELEASES/$tag/$file" ||
      die "cannot download $file of the release $tag; check the input 'version'"
  done
  sha256sum --check --ignore-missing SHA256SUMS
  tar --extract --file "$archive" kindlike
else
  have go || die "building kindlike needs Go; set the input 'version', or run actions/setup-go first"
  # Go fetches the version that we need by itself, and the job keeps its own.
  GOTOOLCHAIN=auto make build
  cp bin/kindlike "$dir"
fi
echo "$dir" >>"$GITHUB_PATH"

key=$({ cat "$dir/kindlike" && echo "$KUBERNETES_VERSION/${KINDLIKE_SOURCE:-}"; } | sha256sum)
echo "key=kindlike-node-${key%% *}" >>"$GITHUB_OUTPUT"
