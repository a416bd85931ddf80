#!/usr/bin/env bash
# Writes the release archives and their checksums to bin/release. VERSION defaults to the source's.
# IMAGE_REPOSITORY, if set, is where the programs look for a node image before they build one.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/common.sh

version=${VERSION:-$(bin/kindlike version --quiet)}
version=${version#v}
repository=${IMAGE_REPOSITORY:-}
[[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] || die "VERSION is '$version'; write it like 1.2.3 or 1.2.3-rc.1"
[[ $repository =~ ^([a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+)?$ ]] ||
  die "IMAGE_REPOSITORY is '$repository'; write it like registry.example/kindlike/node, in lower case and with no tag"

module=$(go list -m)
out=$PWD/bin/release
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -rf "$out"
mkdir -p "$out" "$stage/completions"
cp LICENSE README.md CHANGELOG.md "$stage"
cp -R site "$stage"
bin/kindlike completion bash >"$stage/completions/kindlike.bash"
bin/kindlike completion zsh >"$stage/completions/_kindlike"
bin/kindlike completion fish >"$stage/completions/kindlike.fish"

for platform in linux/amd64 linux/arm64 darwin/amd64 darwin/arm64; do
  archive=kindlike-v$version-${platform/\//-}.tar.gz
  say "Building $archive"
  CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} go build -trimpath -o "$stage/kindlike" \
    -ldflags "-s -w -X $module/cmd.version=$version -X $module/pkg/internal/artifact/nodeimage.stampedRepository=$repository" .
  tar --create --gzip --owner=0 --group=0 --numeric-owner --file "$out/$archive" --directory "$stage" kindlike completions LICENSE README.md CHANGELOG.md site
done

cd "$out"
if have sha256sum; then
  sha256sum -- *.tar.gz >SHA256SUMS
else
  shasum --algorithm 256 -- *.tar.gz >SHA256SUMS
fi
say "The release is in $out"
