//! Every instruction set that this processor has, against the oracle.

mod promises;

use blueshift_cpu::{Cpu, Isa, Options};
use blueshift_graph::{Backend, Graph, KvType};
use blueshift_testkit::{
    Missing,
    conformance::{Share, Suite, Tolerances, encoders},
    ready, skip,
};

fn check(isa: Isa, threads: usize, kv_type: KvType, checks: impl Fn(&Suite)) {
    check_with(Options { isa, threads, kv_type, deterministic: false }, checks);
}

fn check_with(options @ Options { isa, threads, kv_type, .. }: Options, checks: impl Fn(&Suite)) {
    if !Isa::available().contains(&isa) {
        return skip(Missing::Hardware, &format!("this processor has no {isa}"));
    }
    let (exact, fast) = (Tolerances::EXACT, Tolerances::FAST);
    let tolerances = Tolerances {
        floats: exact.floats,
        // Rounding to bf16 errs by up to 2⁻⁸, and a gate multiplies two such results.
        bf16: if isa == Isa::Avx512Bf16 { 0.008 } else { exact.bf16 },
        blocks: if isa == Isa::Scalar { exact.blocks } else { fast.blocks },
        attention: match kv_type {
            KvType::F32 => exact.attention,
            KvType::F16 => fast.attention,
            KvType::Q8_0 => Tolerances::QUANTIZED_CACHE.attention,
        },
    };
    // WASI has no threads.
    let threads = if cfg!(target_family = "wasm") { 1 } else { threads };
    let options = Options { threads, ..options };
    let subject = |graph: &Graph| Box::new(ready(Cpu::load(graph, options, &mut |_| {})).unwrap()) as Box<dyn Backend>;
    let oracle = |graph: &Graph| Box::new(ready(Cpu::oracle(graph)).unwrap()) as Box<dyn Backend>;
    checks(&Suite { subject: &subject, oracle: &oracle, tolerances, share: Share::ALL });
}

fn check_encoders(isa: Isa) {
    if !Isa::available().contains(&isa) {
        return skip(Missing::Hardware, &format!("this processor has no {isa}"));
    }
    let threads = if cfg!(target_family = "wasm") { 1 } else { 3 };
    let options = Options { isa, threads, kv_type: KvType::F32, deterministic: false };
    let load = |graph: &Graph, _| Box::new(ready(Cpu::load(graph, options, &mut |_| {})).unwrap()) as _;
    encoders(&load, |future| ready(future), Tolerances::EXACT.attention);
}

macro_rules! conformance {
    ($($name:ident: $isa:expr),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn every_op_on_three_threads() {
                check($isa, 3, KvType::F16, |suite| suite.all());
            }

            #[test]
            fn an_f32_cache_on_one_thread() {
                check($isa, 1, KvType::F32, |suite| {
                    suite.attention();
                    suite.models();
                    suite.moved_state();
                });
            }

            #[test]
            fn an_int8_cache() {
                check($isa, 2, KvType::Q8_0, |suite| {
                    suite.attention();
                    suite.moved_state();
                });
            }

            #[test]
            fn deterministic_mode() {
                check_with(Options { isa: $isa, threads: 3, kv_type: KvType::F16, deterministic: true }, |suite| {
                    suite.determinism();
                    suite.products();
                    suite.adapters();
                });
            }

            #[test]
            fn encoders() {
                check_encoders($isa);
            }

            #[test]
            fn more_threads_than_heads() {
                check($isa, 16, KvType::F32, |suite| suite.deep_attention());
            }
        }
    )*};
}

#[cfg(target_feature = "relaxed-simd")]
conformance!(relaxed_simd: Isa::RelaxedSimd);
#[cfg(all(target_feature = "simd128", not(target_feature = "relaxed-simd")))]
conformance!(simd128: Isa::Simd128);
#[cfg(not(target_feature = "simd128"))]
conformance!(scalar: Isa::Scalar, portable: Isa::Portable);
#[cfg(target_arch = "x86_64")]
conformance!(avx2: Isa::Avx2, avx512: Isa::Avx512, avx512_vnni: Isa::Avx512Vnni);
#[cfg(target_arch = "aarch64")]
conformance!(neon: Isa::Neon);

/// It differs from VNNI only in its products.
#[cfg(target_arch = "x86_64")]
#[test]
fn avx512_bf16() {
    check(Isa::Avx512Bf16, 3, KvType::F16, |suite| {
        suite.products();
        suite.joined_products();
        suite.experts();
        suite.models();
        suite.adapters_on_every_type();
    });
}
