//! Matrix products: every weight type, with everything that can be fused into them.

use blueshift_formats::{DType, Tensor};
use blueshift_graph::{Activation, Epilogue, Linear, Op, Weight};

use super::{Case, ROW_COUNTS, Suite, sketch::Sketch};

#[derive(Clone, Copy, Debug)]
enum Ending {
    Plain,
    Add,
    Gated(Activation),
}

#[derive(Clone, Copy, Debug)]
struct Fused {
    norm: bool,
    /// Of a joined weight, only every other segment gets one.
    bias: bool,
    ending: Ending,
    /// The size of the inputs.
    size: f32,
}

const PLAIN: Fused = Fused { norm: false, bias: false, ending: Ending::Plain, size: 1.0 };

impl Suite<'_> {
    /// Each weight type at sizes that are no multiple of a tile. An epilogue does not depend on the type, so the block
    /// types all take the widest case, and the others in turn.
    pub fn products(&self) {
        let gated = |activation| Fused { ending: Ending::Gated(activation), ..PLAIN };
        let cases = DType::ALL.into_iter().enumerate().flat_map(|(index, dtype)| {
            let cols = match dtype.block_len() {
                1 => [5, 67, 256, 555],
                32 => [32, 96, 256, 576],
                _ => [256, 512, 256, 768],
            };
            let cases = [
                // Gemma's activations are beyond the range of f16.
                self.product(&[(dtype, 37)], cols[0], Fused { size: 1e6, ..PLAIN }),
                self.product(&[(dtype, 70)], cols[1], Fused { bias: true, ending: Ending::Add, ..PLAIN }),
                self.product(&[(dtype, 64); 2], cols[2], Fused { bias: true, ..gated(Activation::GeluTanh) }),
                self.product(&[(dtype, 51); 2], cols[3], Fused { norm: true, size: 0.3, ..gated(Activation::Silu) }),
            ];
            let taken = move |turn| dtype.block_len() == 1 || turn == 3 || turn == index % 3;
            cases.into_iter().enumerate().filter_map(move |(turn, case)| taken(turn).then_some(case))
        });
        let saturated = DType::ALL.into_iter().filter(|dtype| dtype.is_quantized()).map(|dtype| self.saturated(dtype));
        self.compare(cases.chain(saturated));
    }

    /// Rows of equal, extreme weights meet rows of equal inputs, which gives the largest sums that integers must hold.
    fn saturated(&self, dtype: DType) -> Case {
        let mut g = Sketch::new("saturated");
        let [x] = g.inputs_from([256], 1.0, |rng, width| vec![rng.normal(); width]);
        let mut segment = g.segment(dtype, [4, 256], false);
        let mut bytes = segment.tensor.data.mapped().expect("it is in memory").to_vec();
        let quants = match dtype {
            DType::MXFP4 => 1..17,
            DType::Q2_K => 16..80,
            DType::Q3_K => 0..96,
            DType::Q6_K => 0..192,
            DType::Q4_1 | DType::Q5_1 | DType::Q8_K => 4..dtype.block_bytes(),
            DType::IQ4_XS => 8..136,
            DType::Q4_K | DType::Q5_K => 16..dtype.block_bytes(),
            _ => 2..dtype.block_bytes(),
        };
        for (row, byte) in bytes.chunks_mut(dtype.bytes(256)).zip([0x00, 0x7f, 0x80, 0xff]) {
            row.chunks_mut(dtype.block_bytes()).for_each(|block| block[quants.clone()].fill(byte));
        }
        segment.tensor = Tensor::from_bytes(dtype, &[4, 256], bytes);
        let weight = Weight { segments: vec![segment] };
        let result = g.push(4, Op::Linear(Linear { x, norm: None, weight, bank: None, epilogue: Epilogue::None }));
        Case::new(format!("saturated {dtype}"), g.finish(result), &[&[1], &[1], &[1], &[9]], self.tolerances.blocks)
    }

    /// Weights whose segments differ in type, size and bias.
    pub fn joined_products(&self) {
        use DType::*;
        let normed = Fused { norm: true, size: 1e5, ..PLAIN };
        self.compare([
            self.product(&[(Q4_K, 64), (Q4_K, 16), (Q6_K, 16)], 2304, normed),
            self.product(&[(Q5_0, 33), (Q5_0, 1), (Q8_0, 7)], 160, Fused { bias: true, ..normed }),
            self.product(&[(Q6_K, 9), (BF16, 35), (Q4_0, 3)], 256, Fused { ending: Ending::Add, ..PLAIN }),
            self.product(&[(Q2_K, 5), (IQ4_XS, 18), (IQ4_NL, 7), (MXFP4, 3)], 512, PLAIN),
            self.product(&[(F16, 1), (F32, 18), (BF16, 301)], 41, Fused { bias: true, ..normed }),
            // Large enough to meet its input as bf16, on a processor that can multiply those.
            self.product(&[(BF16, 515), (F32, 3), (BF16, 20)], 554, Fused { bias: true, ..normed }),
        ]);
    }

    /// Rows that end in a partial block, whose padding is random: within a group, between two, and beyond a tile.
    pub fn padded_products(&self) {
        use DType::*;
        let normed = Fused { norm: true, ..PLAIN };
        // Joined, so that one input meets blocks of each size, and floats.
        let types = DType::ALL.map(|dtype| (dtype, 5));
        let joined = types[2..].chunks(4).zip([45, 250, 333, 523]);
        self.compare(joined.map(|(segments, cols)| self.product(segments, cols, PLAIN)).chain([
            self.product(&[(Q4_K, 37)], 3, Fused { size: 1e6, ..PLAIN }),
            self.product(&[(Q4_K, 70)], 144, Fused { bias: true, ending: Ending::Add, ..PLAIN }),
            self.product(&[(Q4_K, 51); 2], 640, Fused { ending: Ending::Gated(Activation::GeluTanh), ..normed }),
            self.product(&[(Q4_K, 33), (Q8_0, 7), (Q6_K, 9), (F16, 3)], 1100, normed),
        ]));
    }

    fn product(&self, segments: &[(DType, usize)], cols: usize, fused: Fused) -> Case {
        let name = format!("{segments:?} × {cols}, {fused:?}");
        let mut g = Sketch::new(&name);
        let rows = segments.iter().map(|&(_, rows)| rows).sum();
        let [x, other] = g.inputs([cols, rows], fused.size);
        let (width, epilogue) = match fused.ending {
            Ending::Plain => (rows, Epilogue::None),
            Ending::Add => (rows, Epilogue::Add(other)),
            Ending::Gated(activation) => (rows / 2, Epilogue::Gated(activation)),
        };
        let biased = |index: usize| fused.bias && (index.is_multiple_of(2) || width < rows);
        let segment = |(index, &(dtype, rows))| g.segment(dtype, [rows, cols], biased(index));
        let weight = Weight { segments: segments.iter().enumerate().map(segment).collect() };
        let norm = fused.norm.then(|| g.norm(cols));
        let result = g.push(width, Op::Linear(Linear { x, norm, weight, bank: None, epilogue }));
        let tolerance = segments.iter().map(|&(dtype, _)| self.tolerances.of(dtype)).fold(0.0, f32::max);
        Case::new(name, g.finish(result), ROW_COUNTS, tolerance)
    }
}
