//! The ops that read a weight matrix: products, and the embedding lookup.

use blueshift_graph::{Epilogue, Linear, Node, Op, Rows, Weight};
use minijinja::context;

use super::{Lowering, THREADS, Vectors, light::activation_name, norm_params};
use crate::{
    Result,
    kernel::{Kernel, Operand, float},
    step::Shape,
    tuning::Matvec,
    weights::{GROUP, Part, Run, strands},
};

/// The bias of each row, in the device's order, or nothing if no segment has one.
pub async fn bias(op: &Op, weight: &Weight) -> Result<Vec<f32>> {
    if weight.segments.iter().all(|segment| segment.bias.is_none()) {
        return Ok(Vec::new());
    }
    let mut all = Vec::new();
    for strand in strands(op, weight) {
        let first = all.len();
        all.resize(first + strand.len() * strand[0].rows(), 0.0);
        for (way, segment) in strand.iter().enumerate() {
            let Some(bias) = &segment.bias else { continue };
            all[first + way..].iter_mut().step_by(strand.len()).zip(bias.to_f32().await?).for_each(|(to, b)| *to = b);
        }
    }
    Ok(all)
}

impl Lowering<'_> {
    pub(super) fn embed(&mut self, op: &Op, table: &Weight, scale: f32, out: &Operand) {
        let across = table.cols().div_ceil(GROUP).div_ceil(THREADS);
        for part in self.weights.parts(op, table) {
            let kernel = reading("embed", part)
                .with(context! { scale => float(scale), vocab => table.rows(), threads => THREADS })
                .reads("cells", "u32", &self.cells)
                .output(out);
            self.push(kernel, move |step| [across, step.rows, 1]);
        }
    }

    /// A few rows stream the weights, with the norm fused. More rows are normed first and then multiplied in tiles.
    pub(super) fn product(&mut self, node: &Node, linear: &Linear, vectors: &Vectors, out: &Operand) -> Result<()> {
        let tuning = &self.device.tuning;
        let (rows, up_to) = (node.rows, tuning.matvec_up_to);
        let few = move |step: &Shape| Some(step.count(rows)).filter(|&count| count <= up_to).unwrap_or(0);
        let many = move |step: &Shape| step.count(rows) - few(step);

        let x = self.operand(linear.x);
        let mut normed = x.clone();
        if let Some(norm) = &linear.norm {
            normed = Operand { buffer: self.scratch(self.max_rows * x.width)?, stride: x.width, start: 0, ..x };
            let kernel = self.norm(linear.x, norm, vectors, &normed)?;
            self.push(kernel, move |step| [1, many(step), 1]);
        }
        let (factors, bias) = (self.constants(&vectors.factors)?, self.constants(&vectors.bias)?);
        let (add, gate) = match linear.epilogue {
            Epilogue::None => (None, ""),
            Epilogue::Add(add) => (Some(self.operand(add)), ""),
            Epilogue::Gated(activation) => (None, activation_name(activation)),
        };

        for part in self.weights.parts(&node.op, &linear.weight) {
            let product = |template, x, block_rows: usize| {
                let kernel = reading(template, part)
                    .with(context! { block_rows, gate, biased => bias.is_some() })
                    .input_quads(x)
                    .input("add", add.clone())
                    .may_read("bias", "f32", bias.as_ref())
                    .output(out);
                (kernel, part.runs.iter().map(|run| run.rows.div_ceil(block_rows)).sum::<usize>())
            };

            let layouts = || part.runs.iter().map(|run| run.layout);
            let Matvec { integer, lanes, teams, team_rows, steps, ahead } = tuning.matvec(
                part.runs.iter().map(|run| run.rows).sum(),
                part.runs[0].layout.groups,
                layouts().map(|layout| layout.quads).max().unwrap_or(1),
                layouts().all(|layout| layout.dtype.is_quantized()),
            );
            let (kernel, blocks) = product("matvec", &x, teams * team_rows);
            let norm = norm_params(linear.norm.as_ref());
            let kernel = kernel.with(context! { integer, lanes, teams, team_rows, steps, ahead, norm });
            self.push(kernel.may_read("factors", "vec4f", factors.as_ref()), move |step| [blocks, few(step), 1]);

            let ([block_rows, tile_rows], [each_n, each_m]) = (tuning.matmul_tile, tuning.matmul_each);
            let (kernel, blocks) = product("matmul", &normed, block_rows);
            let count = if rows == Rows::All { "rows" } else { "outputs" };
            let kernel = kernel.with(context! { tile_rows, each_n, each_m, count });
            self.push(kernel, move |step| [blocks, many(step).div_ceil(tile_rows), 1]);
        }
        Ok(())
    }
}

/// A kernel that includes `formats.wgsl`, over one part of a weight.
fn reading(template: &'static str, part: &Part) -> Kernel {
    let mut layouts: Vec<_> = part.runs.iter().map(|run| run.layout).collect();
    layouts.sort_by_key(|layout| layout.dtype);
    layouts.dedup();
    let run = |run: &Run| {
        context! { layout => run.layout.params(), first => run.first, rows => run.rows, at => run.offset_bytes / 16 }
    };
    let params = context! {
        groups => layouts[0].groups,
        layouts => layouts.iter().map(|layout| layout.params()).collect::<Vec<_>>(),
        runs => part.runs.iter().map(run).collect::<Vec<_>>(),
    };
    Kernel::new(template).with(params).reads("quads", "vec4u", &part.buffer).reads("words", "u32", &part.buffer)
}
