//! The ops that read a weight matrix: products, and the embedding lookup.

use blueshift_graph::{Epilogue, Linear, Node, Op, Weight};
use minijinja::context;

use super::{
    Lowering, Seats, THREADS, Vectors, adapted::Variant, count_name, experts::most_tiles, light::gated, norm_params,
};
use crate::{
    Result,
    kernel::{Kernel, Operand, float},
    step::Shape,
    tuning::{MatrixUnits, Matvec, Tile},
    weights::{GROUP, Part, Run, ways},
};

impl Lowering<'_> {
    pub(super) fn embed(&mut self, op: &Op, table: &Weight, scale: f32, by_position: bool, out: &Operand) {
        let across = table.cols().div_ceil(GROUP).div_ceil(THREADS);
        for part in &self.weights.get(op, table).parts {
            let kernel = reading(Kernel::new("embed"), part)
                .with(context! { scale => float(scale), by_position, vocab => table.rows(), threads => THREADS })
                .reads("cells", "u32", &self.cells)
                .output(out);
            self.push(kernel, move |step| [across, step.rows, 1]);
        }
    }

    /// A few rows stream the weights, with the norm fused. More rows are scaled first and then multiplied in tiles,
    /// unless they must get the same bits.
    pub(super) fn product(&mut self, index: usize, linear: &Linear, vectors: &Vectors, out: &Operand) -> Result<()> {
        let (node, tuning, rows_first) = (&self.graph.nodes[index], &self.device.tuning, self.deterministic);
        let (rows, up_to) = (node.rows, if self.deterministic { usize::MAX } else { tuning.matvec_up_to });
        let few = move |step: &Shape| Some(step.count(rows)).filter(|&count| count <= up_to).unwrap_or(0);
        let many = move |step: &Shape| step.count(rows) - few(step);

        // The kernels take each pick of a bank as a row of its own.
        let (bank, cols) = (linear.bank, linear.weight.cols());
        let (picks, matrix_rows) = bank.map_or((1, 0), |bank| (bank.picks(), linear.weight.rows() / bank.matrices));
        let x = self.operand(linear.x).in_pieces(picks, cols, bank.map_or(0, |bank| bank.stride));
        let out = Operand::packed(out.buffer.clone(), out.width / picks);
        let (factors, bias) = (self.constants(&vectors.factors)?, self.constants(&vectors.bias)?);
        let (add, gate) = match linear.epilogue {
            Epilogue::None => (None, None),
            Epilogue::Add(add) => (Some(self.operand(add)), None),
            Epilogue::Gated(activation) => (None, Some(gated(activation))),
        };
        // Completes a kernel for one part, and counts its blocks of weight rows.
        let over = |kernel: Kernel, variant: &Variant, part: &Part, block_rows: usize| {
            let params =
                context! { block_rows, matrix_rows, rows_first, gate => gate.as_deref(), biased => bias.is_some() };
            let kernel = reading(kernel, part).with(params).input("add", add.clone());
            let kernel = kernel.may_read("bias", "f32", variant.unshelved(&bias)).output(&out);
            let in_part = part.runs.iter().map(|run| run.rows.div_ceil(block_rows)).sum();
            (kernel, if bank.is_some() { matrix_rows.div_ceil(block_rows) } else { in_part })
        };

        let parts = &self.weights.get(&node.op, &linear.weight).parts;
        if self.graph.is_seated(&node.op) {
            self.seats.insert(index, Seats { parts: parts.clone(), ways: ways(&node.op), bias: bias.clone() });
        }
        let variants = self.variants(node, linear, [factors.clone(), bias.clone()], few);

        if !self.deterministic {
            let Tiled { scaling, kernel: tiled, tile } = self.tiled(node, linear, &x, factors.as_ref())?;
            let Tile { size: [block_rows, tile_rows], each: [each_n, each_m] } = tile;
            if let Some(kernel) = scaling {
                self.push(kernel, move |step| [picks, many(step), 1]);
            }
            let mut tiled = tiled.with(context! { tile_rows, each_n, each_m, count => count_name(node) });
            if let Some(bank) = &bank {
                tiled = self.sort(node, bank, tile_rows, many, tiled)?;
            }
            let tiles =
                move |rows: usize| bank.map_or(rows.div_ceil(tile_rows), |bank| most_tiles(&bank, rows, tile_rows));
            for part in parts {
                for variant in &variants {
                    let ((kernel, blocks), runs) = (over(tiled.clone(), variant, part, block_rows), variant.runs());
                    self.push(variant.tiled(kernel), move |step| [blocks, tiles(many(step)), runs(step)]);
                }
            }
        }

        for (number, part) in parts.iter().enumerate() {
            let layouts = || part.runs.iter().map(|run| run.layout);
            let Matvec { integer, lanes, teams, team_rows, steps, ahead } = tuning.matvec(
                bank.map_or(part.runs.iter().map(|run| run.rows).sum(), |_| picks * matrix_rows),
                part.runs[0].layout.groups,
                layouts().map(|layout| layout.quads).max().unwrap_or(1),
                layouts().all(|layout| layout.dtype.is_quantized() && !layout.dtype.is_narrow_and_padded(cols)),
            );
            let norm = norm_params(linear.norm.as_ref());
            let kernel = Kernel::new("matvec").with(context! { integer, lanes, teams, team_rows, steps, ahead, norm });
            for variant in &variants {
                let kernel = kernel.clone().input_quads(&x).may_read("factors", "vec4f", variant.unshelved(&factors));
                let kernel =
                    kernel.input("routes", bank.and_then(|bank| bank.routes).map(|routes| self.operand(routes)));
                let ((kernel, blocks), runs) = (over(kernel, variant, part, teams * team_rows), variant.runs());
                let (kernel, across) = variant.streaming(kernel, blocks, number == 0);
                self.push(kernel, move |step| match few(step) * picks {
                    rows if rows_first => [rows, across(step), runs(step)],
                    rows => [across(step), rows, runs(step)],
                });
            }
        }
        Ok(())
    }

    fn tiled(&mut self, node: &Node, linear: &Linear, x: &Operand, factors: Option<&wgpu::Buffer>) -> Result<Tiled> {
        let (tuning, norm) = (&self.device.tuning, linear.norm.as_ref());
        let capacity = self.capacity(node.rows) * x.pieces.0;
        let fits_f16 = self.weights.get(&node.op, &linear.weight).fits_f16;
        if let Some(MatrixUnits { subgroup_size, narrow, wide, wide_from }) = tuning.matrix_units.filter(|_| fits_f16) {
            let halves = x.width.next_multiple_of(2 * GROUP);
            let (scaled, row_scales) =
                (self.scratch("scaled rows", capacity * halves / 2)?, self.scratch("row scales", capacity)?);
            let scaling = Self::scaling(x, norm, factors, halves).writes("out", "vec2u", &scaled);
            let kernel = Kernel::new("matmul_units").enabling("enable f16; enable wgpu_cooperative_matrix;");
            let kernel = kernel.with(context! { subgroup_size, halves }).reads("x", "vec4u", &scaled);
            return Ok(Tiled {
                scaling: Some(scaling.writes("row_scales", "f32", &row_scales)),
                kernel: kernel.reads("row_scales", "f32", &row_scales),
                // An expert gets few of the rows.
                tile: if linear.bank.is_none() && linear.weight.rows() >= wide_from { wide } else { narrow },
            });
        }
        let (mut input, mut scaling) = (x.clone(), None);
        if norm.is_some() {
            input = Operand::packed(self.scratch("scaled rows", capacity * x.width)?, x.width);
            scaling = Some(Self::scaling(x, norm, factors, 0).output(&input));
        }
        Ok(Tiled { scaling, kernel: Kernel::new("matmul").input_quads(&input), tile: tuning.matmul })
    }
}

/// How a product of many rows is done.
struct Tiled {
    /// Prepares the input.
    scaling: Option<Kernel>,
    /// The product, with its input bound.
    kernel: Kernel,
    tile: Tile,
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
