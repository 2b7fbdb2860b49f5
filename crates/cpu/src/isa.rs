//! The choice of kernels, made at run time so that one binary serves every processor. WebAssembly is the exception:
//! a module has the one set that it was compiled for.

use std::fmt;

use blueshift_graph::BackendError;

use crate::{fast::Fast, kernels::Kernels, oracle::Oracle, simd};

/// An instruction set that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// The oracle: slow, with f32 activations for every weight format.
    Scalar,
    /// The fast kernels in plain Rust, for any processor.
    Portable,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// x86-64 with AVX-512 F, BW, DQ and VL.
    Avx512,
    /// The same, with VNNI's integer dot product.
    Avx512Vnni,
    /// The same, with the dot product of bf16, to which it rounds the activations for large weights in prefill.
    Avx512Bf16,
    /// AArch64 with the integer dot product.
    Neon,
    /// WebAssembly with SIMD.
    Simd128,
    /// The same, with the dot product and the fused multiply-add of relaxed SIMD.
    RelaxedSimd,
}

impl Isa {
    /// Every instruction set, slowest first.
    pub const ALL: [Self; 9] = [
        Self::Scalar,
        Self::Portable,
        Self::Avx2,
        Self::Avx512,
        Self::Avx512Vnni,
        Self::Avx512Bf16,
        Self::Neon,
        Self::Simd128,
        Self::RelaxedSimd,
    ];

    /// The fastest that this processor has.
    pub fn best() -> Self {
        Self::available().into_iter().rfind(|&isa| isa != Self::Avx512Bf16 || has_fast_bf16()).unwrap_or(Self::Scalar)
    }

    /// Those that this processor has, slowest first.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|isa| isa.detect(false).is_some()).collect()
    }

    pub(crate) fn kernels(self, deterministic: bool) -> Result<Box<dyn Kernels>, BackendError> {
        let refusal = || format!("this processor has no {self}; use {}", Self::best());
        self.detect(deterministic).ok_or_else(|| BackendError::Device(refusal()))
    }

    fn detect(self, deterministic: bool) -> Option<Box<dyn Kernels>> {
        match self {
            Self::Scalar => Some(Box::new(Oracle)),
            #[cfg(not(target_feature = "simd128"))]
            Self::Portable => Some(Fast::boxed(simd::portable::Portable, deterministic)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => simd::avx2::Avx2::detect().map(|simd| Fast::boxed(simd, deterministic)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => simd::avx512::Avx512::<false>::detect().map(|simd| Fast::boxed(simd, deterministic)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => simd::avx512::Avx512::<true>::detect().map(|simd| Fast::boxed(simd, deterministic)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => {
                simd::avx512::Avx512::<true>::detect()?.with_bf16().map(|simd| Fast::boxed(simd, deterministic))
            }
            #[cfg(target_arch = "aarch64")]
            Self::Neon => simd::neon::Neon::detect().map(|simd| Fast::boxed(simd, deterministic)),
            #[cfg(target_feature = "simd128")]
            simd::wasm::ISA => Some(Fast::boxed(simd::wasm::Wasm::new(), deterministic)),
            _ => None,
        }
    }
}

/// The dot product of bf16 makes a prefill 58% faster on AMD's Zen 5, and 19% slower on Intel's Emerald Rapids.
fn has_fast_bf16() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() != b"GenuineIntel"[..4];
    #[cfg(not(target_arch = "x86_64"))]
    false
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scalar => "scalar",
            Self::Portable => "portable",
            Self::Avx2 => "AVX2",
            Self::Avx512 => "AVX-512",
            Self::Avx512Vnni => "AVX-512 VNNI",
            Self::Avx512Bf16 => "AVX-512 BF16",
            Self::Neon => "NEON",
            Self::Simd128 => "SIMD128",
            Self::RelaxedSimd => "relaxed SIMD",
        })
    }
}
