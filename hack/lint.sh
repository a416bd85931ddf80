#!/usr/bin/env bash
# Runs every linter.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/common.sh

# tool NAME VERSION GO-PACKAGE prints the path of a program, which it installs in bin/tools if that version is not there.
tool() {
  local dir=$PWD/bin/tools/$1-$2
  if [[ ! -x $dir/bin/$1 ]]; then
    # conda-forge has it built, which saves some minutes.
    if have micromamba; then
      conda_install "$dir" --no-deps "$1=$2" >&2
    else
      GOBIN=$dir/bin go install "$3@v$2"
    fi
  fi
  echo "$dir/bin/$1"
}

golangci_lint=$(tool golangci-lint 2.12.2 github.com/golangci/golangci-lint/v2/cmd/golangci-lint)
actionlint=$(tool actionlint 1.7.7 github.com/rhysd/actionlint/cmd/actionlint)

say "shellcheck"
find .ci hack images e2e -type f \( -name '*.sh' -o -name run \) -exec shellcheck {} +
say "actionlint"
"$actionlint" .github/workflows/*.yml
say "go vet"
go vet -tags e2e ./...
say "golangci-lint"
"$golangci_lint" run
