# A tag gives a draft release with a binary and an image for each architecture.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        # The oldest runners, so that the binary needs no newer C library than theirs.
        include:
          - {arch: x86-64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      NAME: kafka2pulsar-${{ github.ref_name }}-linux-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install --yes protobuf-compiler libprotobuf-dev
      - name: Build the binary
        run: |
          rustup update stable
          cargo build --release --locked --features vendored
          mkdir dist
          tar --create --gzip --file "dist/$NAME.tar.gz" LICENSE --directory target/release kafka2pulsar
      - name: Build the image
        shell: bash
        run: |
          image="kafka2pulsar:${GITHUB_REF_NAME#v}"
          docker build --tag "$image" .
          docker run --rm "$image" --version
          docker save "$image" | gzip > "dist/$NAME.image.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist
  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- *.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft -- *.gz SHA256SUMS
