//! The ops that read a weight matrix: products, and the embedding lookup.

use blueshift_graph::{Epilogue, Linear, Node, Norm, Op, Rows, Weight};
use minijinja::context;

use super::{Lowering, THREADS, Vectors, light::activation_name, norm_params};
use crate::{
    Result,
    kernel::{Kernel, Operand, float},
    step::Shape,
    tuning::{MatrixUnits, Matvec},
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
            let kernel = reading(Kernel::new("embed"), part)
                .with(context! { scale => float(scale), vocab => table.rows(), threads => THREADS })
                .reads("cells", "u32", &self.cells)
                .output(out);
            self.push(kernel, move |step| [across, step.rows, 1]);
        }
    }

    /// A few rows stream the weights, with the norm fused. More rows are scaled first and then multiplied in tiles.
    pub(super) fn product(&mut self, node: &Node, linear: &Linear, vectors: &Vectors, out: &Operand) -> Result<()> {
        let tuning = &self.device.tuning;
        let (rows, up_to) = (node.rows, tuning.matvec_up_to);
        let few = move |step: &Shape| Some(step.count(rows)).filter(|&count| count <= up_to).unwrap_or(0);
        let many = move |step: &Shape| step.count(rows) - few(step);

        let x = self.operand(linear.x);
        let (factors, bias) = (self.constants(&vectors.factors)?, self.constants(&vectors.bias)?);
        let (add, gate) = match linear.epilogue {
            Epilogue::None => (None, ""),
            Epilogue::Add(add) => (Some(self.operand(add)), ""),
            Epilogue::Gated(activation) => (None, activation_name(activation)),
        };
        // Completes a kernel for one part, and counts its blocks of weight rows.
        let over = |kernel: Kernel, part: &Part, block_rows: usize| {
            let kernel = reading(kernel, part).with(context! { block_rows, gate, biased => bias.is_some() });
            let kernel = kernel.input("add", add.clone()).may_read("bias", "f32", bias.as_ref()).output(out);
            (kernel, part.runs.iter().map(|run| run.rows.div_ceil(block_rows)).sum::<usize>())
        };

        let Tiled { scaling, kernel: tiled, tile: [block_rows, tile_rows] } =
            self.tiled(&x, linear.norm.as_ref(), factors.as_ref())?;
        if let Some(kernel) = scaling {
            self.push(kernel, move |step| [1, many(step), 1]);
        }
        let tiled = tiled.with(context! { tile_rows, count => if rows == Rows::All { "rows" } else { "outputs" } });

        for part in self.weights.parts(&node.op, &linear.weight) {
            let (kernel, blocks) = over(tiled.clone(), part, block_rows);
            self.push(kernel, move |step| [blocks, many(step).div_ceil(tile_rows), 1]);

            let layouts = || part.runs.iter().map(|run| run.layout);
            let Matvec { integer, lanes, teams, team_rows, steps, ahead } = tuning.matvec(
                part.runs.iter().map(|run| run.rows).sum(),
                part.runs[0].layout.groups,
                layouts().map(|layout| layout.quads).max().unwrap_or(1),
                layouts().all(|layout| layout.dtype.is_quantized()),
            );
            let norm = norm_params(linear.norm.as_ref());
            let kernel = Kernel::new("matvec").with(context! { integer, lanes, teams, team_rows, steps, ahead, norm });
            let kernel = kernel.input_quads(&x).may_read("factors", "vec4f", factors.as_ref());
            let (kernel, blocks) = over(kernel, part, teams * team_rows);
            self.push(kernel, move |step| [blocks, few(step), 1]);
        }
        Ok(())
    }

    fn tiled(&mut self, x: &Operand, norm: Option<&Norm>, factors: Option<&wgpu::Buffer>) -> Result<Tiled> {
        let tuning = &self.device.tuning;
        let Some(MatrixUnits { subgroup_size, tile, each: [each_n, each_m] }) = tuning.matrix_units else {
            let [each_n, each_m] = tuning.matmul_each;
            let normed = Operand { buffer: self.scratch(self.max_rows * x.width)?, stride: x.width, start: 0, ..*x };
            return Ok(Tiled {
                scaling: norm.map(|_| Self::scaling(x, norm, factors, 0).output(&normed)),
                kernel: Kernel::new("matmul")
                    .with(context! { each_n, each_m })
                    .input_quads(norm.map_or(x, |_| &normed)),
                tile: tuning.matmul_tile,
            });
        };
        let halves = x.width.next_multiple_of(2 * GROUP);
        let scaled = self.scratch(self.max_rows * halves / 2)?;
        let scaling = Self::scaling(x, norm, factors, halves).writes("out", "vec2u", &scaled);
        let kernel = Kernel::new("matmul_units").enabling("enable f16; enable wgpu_cooperative_matrix;");
        let kernel = kernel.with(context! { subgroup_size, each_n, each_m, halves }).reads("x", "vec4u", &scaled);
        Ok(Tiled {
            scaling: Some(scaling.writes("row_scales", "f32", &self.row_scales)),
            kernel: kernel.reads("row_scales", "f32", &self.row_scales),
            tile,
        })
    }
}

/// How a product of many rows is done.
struct Tiled {
    /// Prepares the input.
    scaling: Option<Kernel>,
    /// The product, with its input bound.
    kernel: Kernel,
    tile: [usize; 2],
}

/// Binds one part of a weight, for `formats.wgsl`.
fn reading(kernel: Kernel, part: &Part) -> Kernel {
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
    kernel.with(params).reads("quads", "vec4u", &part.buffer).reads("words", "u32", &part.buffer)
}
