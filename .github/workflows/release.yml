# A tag publishes node images, and then a release whose programs know where they are.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  images:
    strategy:
      matrix:
        # The architecture goes into the hash in an image's tag, so each has tags of its own.
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        kubernetes: ["1.30", "1.31", "1.32", "1.33", "1.34", "1.35", "1.36", "1.37"]
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      KUBERNETES: ${{ matrix.kubernetes }}
      KINDLIKE_SOURCE: release
    steps:
    - uses: actions/checkout@v7
    - uses: actions/setup-go@v7
      with: {go-version-file: go.mod}
    - run: make build
    - name: Build the image, and see that it makes a cluster
      run: bin/kindlike create cluster --kubernetes-version "$KUBERNETES" --workers 1
    - name: Publish it
      env:
        TOKEN: ${{ github.token }}
      run: |
        image=$(bin/kindlike build node-image --kubernetes-version "$KUBERNETES")
        published=ghcr.io/${GITHUB_REPOSITORY,,}/node:${image#*:}
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        docker tag "$image" "$published"
        docker push "$published"

  archives:
    needs: images
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
    - uses: actions/checkout@v7
    - uses: actions/setup-go@v7
      with: {go-version-file: go.mod}
    - run: VERSION="$GITHUB_REF_NAME" IMAGE_REPOSITORY="ghcr.io/${GITHUB_REPOSITORY,,}/node" make release
    - run: gh release create "$GITHUB_REF_NAME" --generate-notes bin/release/*
      env:
        GH_TOKEN: ${{ github.token }}
