//! Attention, in the three arrangements that steps of different shapes need.
//!
//! A deterministic row cannot go by the step. It takes one of the two for decode, by its own index. An encoder
//! always takes tiles, whose results there do not depend on the step.

use blueshift_graph::{Attention, Cache, Graph, KvType, Op, Rope};
use minijinja::context;

use super::{Lowering, THREADS, Vectors, norm_params};
use crate::{
    Result, Tuning,
    kernel::{Kernel, Operand, float},
    state::Growing,
    step::{NONE, Shape},
    tuning::AttentionTile,
};

const TOO_LARGE: &str = "its heads are too large for this GPU";

/// The most rows for which attention is split. More rows fill the device without it.
const SPLIT_ROWS: usize = 8;

/// The most scratch space for the shares of a split attention, unless the rows of one page need more.
const PARTIAL_BYTES: u64 = 64 << 20;

/// The size of one row's shares.
fn partial_words(heads: usize, head_dim: usize, tuning: &Tuning) -> usize {
    heads * tuning.splits * (head_dim.div_ceil(4) + 1) * 4
}

/// How many rows there is room to split in one step.
pub fn splittable_rows(graph: &Graph, tuning: &Tuning) -> usize {
    let words = graph.nodes.iter().filter_map(|node| {
        let Op::Attention(op) = &node.op else { return None };
        let head_dim = graph.caches[op.cache].head_dim;
        Some(partial_words(op.q.width / head_dim, head_dim, tuning))
    });
    PARTIAL_BYTES.min(tuning.binding_bytes) as usize / (4 * words.fold(1, usize::max))
}

/// How decode is divided among workgroups. In prefill the cache is filled first, and a workgroup has a tile of rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrangement {
    /// Decode over few keys: one dispatch, with a workgroup for each head.
    Short,
    /// Decode over many keys: workgroups along the cache, each with the heads that share it, and then a merge.
    Split,
}

impl Lowering<'_> {
    pub(super) fn attention(&mut self, op: &Attention, vectors: &Vectors, out: &Operand) -> Result<()> {
        let tuning = &self.device.tuning;
        let Cache { kv_heads, head_dim, kind } = self.graph.caches[op.cache];
        let (heads, quads, window) = (op.q.width / head_dim, head_dim.div_ceil(4), self.graph.windows[kind]);
        let (cache, element) = match self.kv_type {
            KvType::F32 => ("f32", "vec4f"),
            KvType::F16 => ("f16", "vec2u"),
            KvType::Q8_0 => ("q8_0", "u32"),
        };
        let factors = self.constants(&vectors.factors)?;
        let sizes = context! { heads, kv_heads, head_dim, quads };
        let rope = op.rope.map(|rope| &self.graph.ropes[rope]);
        let params = context! {
            lanes => tuning.lanes.min(1 << quads.trailing_zeros()),
            both_ways => self.graph.is_encoder,
            cache, window => window.unwrap_or(0).min(i32::MAX as usize), scale => float(op.scale),
            table_at => self.encoder.table_at(kind), turns_at => op.rope.map_or(0, |rope| self.encoder.turns_at(rope)),
            rotated => rope.map_or(0, Rope::width), adjacent => rope.is_some_and(|rope| rope.pairing.is_adjacent()),
            cap => op.cap.map(float), sinks_at => op.sinks.as_ref().map(|_| vectors.factors.len() - heads),
            q_norm => norm_params(op.q_norm.as_ref()), k_norm => norm_params(op.k_norm.as_ref()),
        };
        let [q, k, v] = [op.q, op.k, op.v].map(|value| self.operand(value));
        let over_heads = |template| {
            let kernel = Kernel::new(template).with(sizes.clone()).with(params.clone());
            (kernel.input("q", q.clone()).input("k", k.clone()).input("v", v.clone()))
                .may_read("factors", "f32", factors.as_ref())
                .writes("keys", element, Growing::Keys(op.cache))
                .writes("values", element, Growing::Values(op.cache))
        };

        let (group, splits) = (heads / kv_heads, tuning.splits);
        let tiled = |lowering: &mut Self, runs: fn(&Shape) -> bool| {
            let kernel = over_heads("store").with(context! { threads => THREADS });
            lowering.push(kernel, move |step| [(kv_heads * quads).div_ceil(THREADS), step.rows, runs(step).into()]);
            lowering.narrow_and_wide(&|lowering| {
                let units = lowering.tuning.matrix_units.filter(|_| lowering.kv_type == KvType::F16);
                let on_units = units.and_then(|own| Some((own.prefill_tile(group, head_dim)?, own.bands(head_dim))));
                let (kernel, tile, bands) = match on_units {
                    Some(((tile, round), bands)) => {
                        let kernel = over_heads("prefill_units").on_matrix_units().with(context! { round, bands });
                        (kernel.chosen(cache, "several rows of a sequence, on matrix units"), Some(tile), bands)
                    }
                    None => {
                        let kernel = over_heads("prefill").chosen(cache, "several rows of a sequence");
                        (kernel, tuning.prefill_tile(group, quads), 1)
                    }
                };
                let AttentionTile { threads, rows, heads: tile_heads } = tile.ok_or(lowering.unsupported(TOO_LARGE))?;
                let kernel = kernel.with(context! { threads, tile_rows => rows, tile_heads }).output(out);
                lowering.push(kernel, move |step| {
                    let tiles = step.sequences + step.attending.len().div_ceil(rows);
                    [heads / tile_heads, tiles, if runs(step) { bands } else { 0 }]
                });
                Ok(())
            })
        };
        if self.graph.is_encoder {
            return tiled(self, |_| true);
        }

        // The first index whose row sees too many keys for one workgroup.
        let edge =
            if window.is_some_and(|keys| keys <= tuning.unsplit_keys) { NONE as usize } else { tuning.unsplit_keys };
        let by_row = self.deterministic;
        let rows_if = move |arrangement: Arrangement, step: &Shape| {
            let long = step.keys > edge;
            let runs = match arrangement {
                Arrangement::Short if by_row => step.lowest_index < edge,
                Arrangement::Split if by_row => long,
                Arrangement::Short => step.lone_rows && !(long && step.rows <= SPLIT_ROWS),
                Arrangement::Split => step.lone_rows && long && step.rows <= SPLIT_ROWS,
            };
            if runs { step.rows } else { 0 }
        };
        let [before_edge, from_edge] =
            [[0, edge], [edge, NONE as usize]].map(|range| context! { indices => by_row.then(|| range.to_vec()) });

        let too_large = self.unsupported(TOO_LARGE);

        let tile = tuning.decode_tile(tuning.short_threads, 1, quads).ok_or(too_large.clone())?;
        let short = over_heads("decode").with(context! { threads => tile.threads, tile_heads => 1, splits => 0 });
        let short =
            short.with(before_edge).output(out).chosen(cache, "one row over few keys: a workgroup for each head");

        let split_rows = if by_row { self.max_rows } else { SPLIT_ROWS };
        let partial = self.scratch("attention", split_rows * partial_words(heads, head_dim, tuning))?;
        let tile = tuning.decode_tile(tuning.split_threads, group, quads).ok_or(too_large)?;
        let split = over_heads("decode").with(context! { threads => tile.threads, tile_heads => tile.heads, splits });
        let split = split.with(from_edge.clone()).writes("partial", "vec4f", &partial);
        let split = split.chosen(format!("{cache} split"), "one row over many keys: workgroups along the cache");

        let decoders = [(short, Arrangement::Short, heads, 1), (split, Arrangement::Split, heads / tile.heads, splits)];
        for (kernel, arrangement, across, _) in decoders.iter().filter(|_| by_row).cloned() {
            let stores = move |step: &Shape| rows_if(arrangement, step) > 0 && !step.lone_rows;
            self.push(kernel, move |step| [across, step.rows + 1, stores(step).into()]);
        }
        for (kernel, arrangement, across, deep) in decoders {
            self.push(kernel, move |step| [across, rows_if(arrangement, step), deep]);
        }
        let kernel = Kernel::new("combine").with(sizes.clone()).with(context! { splits, threads => THREADS });
        let kernel = kernel.with(from_edge).reads("partial", "f32", &partial).output(out);
        self.push(kernel, move |step| [heads, rows_if(Arrangement::Split, step), head_dim.div_ceil(THREADS)]);
        if by_row { Ok(()) } else { tiled(self, |step| !step.lone_rows) }
    }
}
