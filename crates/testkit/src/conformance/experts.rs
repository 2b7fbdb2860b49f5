//! Routing, and products with a bank of matrices. A router reads the embedding, so back ends agree on its logits.

use blueshift_formats::DType;
use blueshift_graph::{Activation, Bank, Epilogue, Groups, Linear, Op, Routing, Scoring, Value, Weight};

use super::{Case, ROW_COUNTS, Suite, sketch::Sketch};

impl Suite<'_> {
    /// Each way of routing, layers of experts, and a matrix for each head.
    pub fn experts(&self) {
        let groups = |count, kept, ranked_by| Some(Groups { count, kept, ranked_by });
        let routers = [
            (5, 2, Scoring::Softmax, None, true),
            (300, 8, Scoring::Softmax, None, false),
            (12, 3, Scoring::Softmax, groups(4, 2, 1), false),
            (256, 8, Scoring::Sigmoid, groups(8, 4, 2), true),
        ];
        let routers = routers.map(|(experts, picks, scoring, groups, normalized)| {
            let name = format!("{picks} of {experts} by {scoring:?}, {groups:?}");
            let mut g = Sketch::new(&name);
            let [logits] = g.inputs([experts], 1.5);
            let mut routing = Routing::top(picks);
            (routing.scoring, routing.groups, routing.normalized, routing.scale) = (scoring, groups, normalized, 250.0);
            routing.bias = (scoring == Scoring::Sigmoid).then(|| g.normals(&[experts], 0.1));
            let result = g.push(2 * picks, Op::Route { logits, routing });
            Case::new(name, g.finish(result), &[&[1], &[70]], self.tolerances.floats)
        });
        let layers = [
            self.layer(DType::BF16, [38, 53], [5, 2], Activation::ClampedSilu { slope: 1.7, limit: 1.0 }),
            self.layer(DType::Q8_0, [96, 160], [3, 1], Activation::Silu),
            self.layer(DType::Q4_K, [256, 256], [40, 6], Activation::Silu),
            self.layer(DType::Q4_K, [70, 300], [5, 2], Activation::Silu),
        ];
        let heads = [
            self.heads(DType::F16, [3, 10, 6, 37]),
            self.heads(DType::Q4_0, [5, 96, 64, 20]),
            self.heads(DType::Q4_K, [3, 48, 40, 20]),
        ];
        self.compare(routers.into_iter().chain(layers).chain(heads));
    }

    fn layer(
        &self,
        dtype: DType,
        [hidden, inner]: [usize; 2],
        [matrices, picks]: [usize; 2],
        gate: Activation,
    ) -> Case {
        let name = format!("{picks} of {matrices} experts of {dtype}");
        let mut g = Sketch::new(&name);
        let [x, logits] = g.inputs([hidden, matrices], 1.0);
        let result = mixture(&mut g, [x, logits], dtype, inner, picks, gate);
        self.bank_case(name, g, result, dtype)
    }

    fn heads(&self, dtype: DType, [heads, stride, cols, rows]: [usize; 4]) -> Case {
        let name = format!("{heads} heads of {dtype}");
        let mut g = Sketch::new(&name);
        let [x] = g.inputs([(heads - 1) * stride + cols], 1.0);
        let weight = stack(&mut g, dtype, heads, [rows, cols]);
        let result = g.push(heads * rows, plain(x, weight, Some(Bank { matrices: heads, routes: None, stride })));
        self.bank_case(name, g, result, dtype)
    }

    fn bank_case(&self, name: String, g: Sketch, result: Value, dtype: DType) -> Case {
        let tolerance = self.tolerances.of(dtype);
        Case::new(name, g.finish(result), ROW_COUNTS, tolerance)
    }
}

/// A layer with an expert for each of the router's logits. With two picks, it adds its input.
pub fn mixture(
    g: &mut Sketch,
    [x, logits]: [Value; 2],
    dtype: DType,
    inner: usize,
    picks: usize,
    gate: Activation,
) -> Value {
    let (hidden, matrices) = (x.width, logits.width);
    let [routes, weights] = g.push(2 * picks, Op::Route { logits, routing: Routing::top(picks) }).chunks();
    let bank = |stride| Some(Bank { matrices, routes: Some(routes), stride });

    let (weight, norm) = (stack(g, dtype, 2 * matrices, [inner, hidden]), Some(g.norm(hidden)));
    let y =
        g.push(picks * inner, Op::Linear(Linear { x, norm, weight, bank: bank(0), epilogue: Epilogue::Gated(gate) }));
    let weight = stack(g, dtype, matrices, [hidden, inner]);
    let y = g.push(picks * hidden, plain(y, weight, bank(inner)));
    g.push(hidden, Op::Mix { x: y, weights, add: (picks == 2).then_some(x) })
}

fn stack(g: &mut Sketch, dtype: DType, segments: usize, shape: [usize; 2]) -> Weight {
    Weight { segments: (0..segments).map(|_| g.segment(dtype, shape, dtype != DType::Q4_K)).collect() }
}

fn plain(x: Value, weight: Weight, bank: Option<Bank>) -> Op {
    Op::Linear(Linear { x, norm: None, weight, bank, epilogue: Epilogue::None })
}
