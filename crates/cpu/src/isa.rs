//! The choice of kernels, made at run time so that one binary serves every processor.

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
}

impl Isa {
    /// Every instruction set, slowest first.
    pub const ALL: [Self; 5] = [Self::Scalar, Self::Portable, Self::Avx2, Self::Avx512, Self::Avx512Vnni];

    /// The fastest that this processor has.
    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::Portable)
    }

    /// Those that this processor has, slowest first.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|isa| isa.kernels().is_ok()).collect()
    }

    pub(crate) fn kernels(self) -> Result<Box<dyn Kernels>, BackendError> {
        let kernels: Option<Box<dyn Kernels>> = match self {
            Self::Scalar => Some(Box::new(Oracle)),
            Self::Portable => Some(Fast::boxed(simd::portable::Portable)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => simd::avx2::Avx2::detect().map(Fast::boxed),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => simd::avx512::Avx512::<false>::detect().map(Fast::boxed),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => simd::avx512::Avx512::<true>::detect().map(Fast::boxed),
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        };
        kernels.ok_or_else(|| BackendError::Device(format!("this processor has no {self}; use {}", Self::Portable)))
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scalar => "scalar",
            Self::Portable => "portable",
            Self::Avx2 => "AVX2",
            Self::Avx512 => "AVX-512",
            Self::Avx512Vnni => "AVX-512 VNNI",
        })
    }
}
