//! Seeded matrices of block-scaled FP8, as DeepSeek V3 stores them.

use blueshift_formats::{DType, Tensor};

use crate::{Rng, safetensors::Stored};

/// The side of the squares of weights that share a scale. Those at the right and the bottom may be cut short.
const SIDE: usize = 128;
/// The root mean square of all finite E4M3 numbers.
const SPREAD: f32 = 100.0;

/// One matrix, or a stack of them.
pub(crate) struct BlockScaled {
    shape: Vec<usize>,
    codes: Vec<u8>,
    grid: Vec<usize>,
    scales: Vec<f32>,
}

impl BlockScaled {
    /// The type's name in safetensors.
    pub(crate) const DTYPE: &str = "F8_E4M3";

    /// Any code but NaN, with scales that differ by up to a factor of three.
    pub(crate) fn seeded(name: &str, shape: &[usize], deviation: f32) -> Self {
        let mut grid = shape.to_vec();
        grid.iter_mut().rev().take(2).for_each(|axis| *axis = axis.div_ceil(SIDE));
        let (mut codes, mut scales) = (Rng::named(name), Rng::named(&scales_name(name)));
        let code = |bits: u64| (bits % 127) as u8 | ((bits >> 63) as u8) << 7;
        Self {
            codes: (0..shape.iter().product()).map(|_: usize| code(codes.bits())).collect(),
            scales: (0..grid.iter().product())
                .map(|_: usize| (scales.uniform() + 0.5) * (deviation / SPREAD))
                .collect(),
            shape: shape.to_vec(),
            grid,
        }
    }

    /// The codes and the scales.
    pub(crate) fn stored(self, name: &str) -> Vec<Stored> {
        let scales = self.scales.iter().flat_map(|scale| scale.to_le_bytes()).collect();
        vec![
            Stored { name: name.into(), dtype: Self::DTYPE.into(), shape: self.shape, bytes: self.codes },
            Stored { name: scales_name(name), dtype: "F32".into(), shape: self.grid, bytes: scales },
        ]
    }

    /// The same with a scale beside each block of codes. A row must be whole blocks.
    pub(crate) fn tensor(&self) -> Tensor {
        let [[rows, cols], [grid_rows, grid_cols]] =
            [&self.shape, &self.grid].map(|axes| *axes.last_chunk().expect("a matrix"));
        let len = DType::FP8.block_len();
        let mut bytes = Vec::new();
        for (i, codes) in (0..).step_by(len).zip(self.codes.chunks(len)) {
            let (matrix, row, col) = (i / cols / rows, i / cols % rows, i % cols);
            bytes.extend(self.scales[(matrix * grid_rows + row / SIDE) * grid_cols + col / SIDE].to_le_bytes());
            bytes.extend(codes);
        }
        Tensor::from_bytes(DType::FP8, &self.shape, bytes)
    }
}

fn scales_name(name: &str) -> String {
    format!("{name}_scale_inv")
}
