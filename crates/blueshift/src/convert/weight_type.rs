//! The types that weights can be converted to, and their names.

use std::{fmt, str::FromStr};

use blueshift_formats::{DType, Mix};

use crate::{Error, ErrorKind, Result};

/// How a model's matrices are stored. Norms, biases, routers and other small tensors stay floats.
///
/// It parses from its name in either case, and displays in lower case: `q4_k_m`.
#[allow(non_camel_case_types, reason = "the names are the usual ones")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightType {
    /// 32-bit floats.
    F32,
    /// 16-bit floats, which reach to 65,504.
    F16,
    /// 16-bit floats with the range of F32.
    BF16,
    /// 8.5 bits a weight.
    Q8_0,
    /// 4.5 bits a weight, in blocks of 32.
    Q4_0,
    /// 5 bits a weight, in blocks of 32.
    Q4_1,
    /// 5.5 bits a weight, in blocks of 32.
    Q5_0,
    /// 6 bits a weight, in blocks of 32.
    Q5_1,
    /// 4.5 bits a weight, in blocks of 256.
    Q4_K,
    /// 5.5 bits a weight, in blocks of 256.
    Q5_K,
    /// 6.6 bits a weight, in blocks of 256.
    Q6_K,
    /// Q4_K, with Q6_K for the matrices that matter most.
    Q4_K_M,
    /// Q5_K, with Q6_K for the matrices that matter most.
    Q5_K_M,
}

impl WeightType {
    /// Every type.
    pub const ALL: &[Self] = {
        use WeightType::*;
        &[F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, Q4_K_M, Q5_K_M]
    };

    pub(crate) fn mix(self) -> Mix {
        let main = match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::Q8_0 => DType::Q8_0,
            Self::Q4_0 => DType::Q4_0,
            Self::Q4_1 => DType::Q4_1,
            Self::Q5_0 => DType::Q5_0,
            Self::Q5_1 => DType::Q5_1,
            Self::Q4_K | Self::Q4_K_M => DType::Q4_K,
            Self::Q5_K | Self::Q5_K_M => DType::Q5_K,
            Self::Q6_K => DType::Q6_K,
        };
        Mix { main, precise: if matches!(self, Self::Q4_K_M | Self::Q5_K_M) { DType::Q6_K } else { main } }
    }
}

impl fmt::Display for WeightType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_ascii_lowercase())
    }
}

impl FromStr for WeightType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let names: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
        let found = names.iter().position(|known| known.eq_ignore_ascii_case(name));
        let refusal = || format!("{name:?} is not a type to convert to; use one of {}", names.join(", "));
        found.map(|index| Self::ALL[index]).ok_or_else(|| Error::new(ErrorKind::Input, refusal()))
    }
}
