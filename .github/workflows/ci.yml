name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  # Linters, clients, WebAssembly and the browser. Ubuntu's Chromium is a snap, so this runs in Debian.
  everything:
    runs-on: ubuntu-24.04
    container: node:22-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@stable
      - run: scripts/test

  oldest-rust:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: scripts/check-oldest-rust

  native:
    name: ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@stable
      - name: Install a software GPU
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends libvulkan1 mesa-vulkan-drivers
      - run: cargo build --locked --release -p blueshift-cli
      - name: Verify the kernels and a model on each device
        run: |
          target/release/blueshift devices
          for device in cpu gpu; do
            target/release/blueshift verify --device "$device"
            target/release/blueshift verify --device "$device" HuggingFaceTB/SmolLM2-135M-Instruct
          done
      - run: cargo test --locked --workspace --no-fail-fast
        if: ${{ !cancelled() }}
      - name: Pack the program
        env:
          NAME: blueshift-${{ matrix.target }}
          PROGRAM: blueshift${{ runner.os == 'Windows' && '.exe' || '' }}
        run: |
          mkdir "$NAME"
          cp "target/release/$PROGRAM" README.md LICENSE-APACHE LICENSE-MIT "$NAME"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: blueshift-*.tar.gz

  release:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [everything, oldest-rust, native]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft a release with the programs
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum blueshift-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes blueshift-*.tar.gz SHA256SUMS
