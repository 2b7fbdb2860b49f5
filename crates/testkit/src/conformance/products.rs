//! Matrix products: every weight type, with everything that can be fused into them.

use blueshift_formats::DType;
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
    /// Each weight type under each epilogue, at sizes that are no multiple of a tile.
    pub fn products(&self) {
        let gated = |activation| Fused { ending: Ending::Gated(activation), ..PLAIN };
        let cases = DType::ALL.into_iter().flat_map(|dtype| {
            let cols = match dtype.block_len() {
                1 => [5, 67, 555, 256],
                32 => [32, 96, 576, 256],
                _ => [256, 512, 768, 256],
            };
            [
                // Gemma's activations are beyond the range of f16.
                self.product(&[(dtype, 37)], cols[0], Fused { size: 1e6, ..PLAIN }),
                self.product(&[(dtype, 70)], cols[1], Fused { bias: true, ending: Ending::Add, ..PLAIN }),
                self.product(&[(dtype, 51); 2], cols[2], Fused { norm: true, size: 0.3, ..gated(Activation::Silu) }),
                self.product(&[(dtype, 64); 2], cols[3], Fused { bias: true, ..gated(Activation::GeluTanh) }),
            ]
        });
        self.compare(cases);
    }

    /// Weights whose segments differ in type, size and bias.
    pub fn joined_products(&self) {
        use DType::*;
        let normed = Fused { norm: true, size: 1e5, ..PLAIN };
        self.compare([
            self.product(&[(Q4_K, 64), (Q4_K, 16), (Q6_K, 16)], 2304, normed),
            self.product(&[(Q5_0, 33), (Q5_0, 1), (Q8_0, 7)], 160, Fused { bias: true, ..normed }),
            self.product(&[(Q6_K, 9), (BF16, 35), (Q4_0, 3)], 256, Fused { ending: Ending::Add, ..PLAIN }),
            self.product(&[(F16, 1), (F32, 18), (BF16, 301)], 41, Fused { bias: true, ..normed }),
        ]);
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
        let result = g.push(width, Op::Linear(Linear { x, norm, weight, epilogue }));
        let quantized = segments.iter().any(|(dtype, _)| dtype.is_quantized());
        let tolerance = if quantized { self.tolerances.blocks } else { self.tolerances.floats };
        Case::new(name, g.finish(result), ROW_COUNTS, tolerance)
    }
}
