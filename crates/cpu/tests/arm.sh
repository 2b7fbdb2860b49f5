#!/usr/bin/env bash
# Lints this crate for AArch64, and runs its tests of NEON under QEMU, which Debian calls qemu-user.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."

# Rust brings this target's C library and its linker.
target=aarch64-unknown-linux-musl
[[ -d "$(rustc --print target-libdir --target "$target")" ]] || rustup target add "$target"
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER=rust-lld
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_RUNNER="qemu-aarch64 -cpu neoverse-n1"

cargo clippy --locked --package blueshift-cpu --target "$target" -- -D warnings
cargo test --locked --package blueshift-cpu --target "$target" --test conformance -- "${@:-neon}"
