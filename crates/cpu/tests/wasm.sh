#!/usr/bin/env bash
# Runs this crate's tests as WebAssembly under Node, with plain and with relaxed SIMD.
#
# usage: crates/cpu/tests/wasm.sh [arguments of cargo test]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."

target=wasm32-wasip1
[[ -d "$(rustc --print target-libdir --target "$target")" ]] || rustup target add "$target"

# One call of a test does all its work, so it would never leave V8's first, slow compiler.
node=(node --no-warnings --no-liftoff)
# Node 20 has relaxed SIMD behind a flag, which later versions may refuse.
if node --experimental-wasm-relaxed-simd --eval "" 2>/dev/null; then
  node+=(--experimental-wasm-relaxed-simd)
fi
# Cargo starts it in the crate's folder.
export CARGO_TARGET_WASM32_WASIP1_RUNNER="${node[*]} tests/wasi.mjs"

for features in +simd128 +simd128,+relaxed-simd; do
  export RUSTFLAGS="-Ctarget-feature=$features"
  # A panic aborts, and what was captured would be lost.
  RUST_TEST_NOCAPTURE=1 cargo test --locked --package blueshift-cpu --target "$target" --lib --test conformance "$@"
done
