//! The ops that read a weight matrix: products, and the embedding lookup.

use blueshift_graph::{Epilogue, Linear, Op, Weight};
use minijinja::context;

use super::{
    Lowering, Seats, THREADS, Vectors,
    adapted::Variant,
    count_name,
    experts::most_tiles,
    light::gated,
    norm_params,
    tiles::{Product, Tiled, activations},
};
use crate::{
    Result,
    kernel::{Kernel, Operand, float},
    step::Shape,
    tuning::{Matvec, Tile},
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

    /// A lone row streams the weights, with the norm fused. More rows are prepared first and then multiplied in tiles,
    /// unless they must get the same bits.
    pub(super) fn product(&mut self, index: usize, linear: &Linear, vectors: &Vectors, out: &Operand) -> Result<()> {
        let (node, tuning) = (&self.graph.nodes[index], &self.device.tuning);
        let streamed = match linear.bank {
            _ if self.deterministic => usize::MAX,
            Some(_) => tuning.bank_matvec_up_to,
            None => tuning.matvec_up_to,
        };
        let between = |above: usize, up_to: usize| {
            let rows = node.rows;
            move |step: &Shape| Some(step.count(rows)).filter(|&count| above < count && count <= up_to).unwrap_or(0)
        };
        let few = between(0, streamed);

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
            let params = context! { block_rows, matrix_rows, gate => gate.as_deref(), biased => bias.is_some() };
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

        let product = Product { node, linear, x: &x, factors: factors.as_ref() };
        if !self.deterministic {
            self.narrow_and_wide(&|lowering| {
                let tilings = lowering.tilings(product)?;
                let mut taken = streamed;
                for Tiled { up_to, scaling, kernel, tile, rows_first } in tilings {
                    let count = between(taken, up_to);
                    taken = taken.max(up_to);
                    let Tile { size: [block_rows, tile_rows], each: [each_n, each_m] } = tile;
                    if let Some((kernel, across)) = scaling {
                        lowering.push(kernel, move |step| [across, count(step), 1]);
                    }
                    let mut tiled =
                        kernel.with(context! { tile_rows, each_n, each_m, rows_first, count => count_name(node) });
                    if let Some(bank) = &bank {
                        tiled = lowering.sort(node, bank, tile_rows, count, tiled)?;
                    }
                    let tiles = move |rows: usize| {
                        bank.map_or(rows.div_ceil(tile_rows), |bank| most_tiles(&bank, rows, tile_rows))
                    };
                    for part in parts {
                        for variant in &variants {
                            let ((kernel, blocks), runs) =
                                (over(tiled.clone(), variant, part, block_rows), variant.runs());
                            lowering.push(variant.tiled(kernel), move |step| {
                                grid(rows_first, blocks, tiles(count(step)), runs(step))
                            });
                        }
                    }
                }
                Ok(())
            })?;
        }

        let why = match self.deterministic {
            true => "deterministic mode has one kernel for all steps",
            false => "so few rows are bound by how fast the weights stream in",
        };
        self.narrow_and_wide(&|lowering| {
            for (number, part) in parts.iter().enumerate() {
                let Matvec { integer, lanes, teams, team_rows, steps, ahead } = lowering.tuning.matvec(
                    bank.map_or(part.runs.iter().map(|run| run.rows).sum(), |_| picks * matrix_rows),
                    part.runs[0].layout.groups,
                    part.runs.iter().map(|run| run.layout.quads).max().unwrap_or(1),
                    part.may_round(cols),
                );
                let norm = norm_params(linear.norm.as_ref());
                let kernel =
                    Kernel::new("matvec").with(context! { integer, lanes, teams, team_rows, steps, ahead, norm });
                let kernel = kernel.chosen(activations(integer), why);
                for variant in &variants {
                    // Workgroups that post an adapter's ranks must come first.
                    let rows_first = lowering.deterministic || matches!(variant, Variant::Plain(Some(_)));
                    let kernel = kernel.clone().with(context! { rows_first }).input_quads(&x).may_read(
                        "factors",
                        "vec4f",
                        variant.unshelved(&factors),
                    );
                    let kernel = kernel
                        .input("routes", bank.and_then(|bank| bank.routes).map(|routes| lowering.operand(routes)));
                    let ((kernel, blocks), runs) = (over(kernel, variant, part, teams * team_rows), variant.runs());
                    let (kernel, across) = variant.streaming(kernel, blocks, number == 0);
                    lowering.push(kernel, move |step| grid(rows_first, across(step), few(step) * picks, runs(step)));
                }
            }
            Ok(())
        })
    }
}

/// With `rows_first`, workgroups that read the same weights start together, so that the cache serves all but one.
fn grid(rows_first: bool, blocks: usize, rows: usize, runs: usize) -> [usize; 3] {
    if rows_first { [rows, blocks, runs] } else { [blocks, rows, runs] }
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
