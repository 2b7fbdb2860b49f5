//! Kernel choice: every size and variant that depends on the device is decided here.
//!
//! The figures come from `examples/tune.rs` on an H200 and an H100; no other GPU has been measured.

mod units;

pub use units::{MatrixUnits, UnitTile};

use crate::Kind;

/// What a device's kernels are built with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The largest buffer. Larger weights are split.
    pub binding_bytes: u64,
    /// Shared memory in a workgroup.
    pub shared_bytes: usize,
    /// The most rows in a step.
    pub step_rows: usize,
    /// The most rows times weights in a step. A step is one submission, and must end before a driver's watchdog bites.
    pub step_products: u64,
    /// Whether quantised weights multiply int8 activations.
    pub integer_dots: bool,
    /// The most rows for which a product streams the weights once for each, instead of using tiles.
    pub matvec_up_to: usize,
    /// The same for a bank, whose rows seldom share a matrix.
    pub bank_matvec_up_to: usize,
    /// Threads in a matvec workgroup.
    pub matvec_threads: usize,
    /// The most threads that share a row of weights.
    pub matvec_lanes: usize,
    /// How many matvec workgroups keep the device busy. Beyond that, each takes more rows.
    pub matvec_workgroups: usize,
    /// The most rows of weights for one thread.
    pub matvec_team_rows: usize,
    /// The most groups of weights that a thread takes from one chunk. The loop over them is unrolled.
    pub matvec_unroll: usize,
    /// How many groups of weights a thread fetches ahead.
    pub matvec_ahead: usize,
    /// With this, a matvec's own dispatch computes an adapter's `A · x`, and a workgroup asks so often for it before it
    /// does that work by itself. It suits devices that run workgroups in order and fairly. Others take a dispatch more.
    pub patience: Option<usize>,
    /// The tiles of a product of a few rows.
    pub thin: Thin,
    /// The tiles of a product of many rows, where `each` counts a thread's rows.
    pub matmul: Tile,
    /// Whether, and how, steps of several rows use the matrix units.
    pub matrix_units: Option<MatrixUnits>,
    /// How many adjacent threads can add up their values without a barrier: up to 32 with subgroups, and else 1.
    pub lanes: usize,
    /// Threads in an attention workgroup during decode over few keys.
    pub short_threads: usize,
    /// The same, over many keys.
    pub split_threads: usize,
    /// The most keys for which decode attention is not split along the cache.
    pub unsplit_keys: usize,
    /// Workgroups along the cache beyond that.
    pub splits: usize,
    /// Threads in an attention workgroup during prefill.
    pub prefill_threads: usize,
    /// The most queries in an attention workgroup.
    pub queries: usize,
}

/// How a product is cut up. Each pair is rows of weights, and rows of activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// What a workgroup computes.
    pub size: [usize; 2],
    /// What each of its members computes.
    pub each: [usize; 2],
}

/// The shape of a product in thin tiles. `matmul_thin.wgsl` explains the words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thin {
    /// The most rows of a step that takes them.
    pub up_to: usize,
    /// Threads in a workgroup.
    pub threads: usize,
    /// The rows of weights and of activations for one thread.
    pub each: [usize; 2],
    /// How many threads keep the device busy. A weight of fewer rows gets more lanes.
    pub busy_threads: usize,
    /// The fewest lanes.
    pub lanes: usize,
}

/// The shape of a matvec workgroup. `matvec.wgsl` explains the words.
pub(crate) struct Matvec {
    pub integer: bool,
    pub lanes: usize,
    pub teams: usize,
    pub team_rows: usize,
    /// Groups that a lane takes from one chunk.
    pub steps: usize,
    pub ahead: usize,
}

/// The shape of an attention workgroup.
pub(crate) struct AttentionTile {
    pub threads: usize,
    pub rows: usize,
    pub heads: usize,
}

impl Tuning {
    pub(crate) fn choose(kind: Kind, integer_dots: bool, limits: &wgpu::Limits, binding_bytes: u64) -> Self {
        let shared_bytes = limits.max_compute_workgroup_storage_size as usize;
        let roomy = shared_bytes >= 32 << 10;
        let discrete = kind == Kind::Discrete;
        let most_threads = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        let threads = if discrete && roomy && most_threads >= 512 { 512 } else { 256 };
        let hardware = Self {
            binding_bytes,
            shared_bytes,
            step_rows: if discrete { 512 } else { 128 },
            step_products: if discrete { 4_200_000_000_000 } else { 200_000_000_000 },
            integer_dots,
            matvec_up_to: if discrete { 2 } else { 1 },
            bank_matvec_up_to: if discrete { 16 } else { 8 },
            matvec_threads: threads,
            matvec_lanes: 32,
            matvec_workgroups: if discrete { 256 } else { 128 },
            matvec_team_rows: 4,
            matvec_unroll: 32,
            matvec_ahead: 4,
            // Meant to outlast any posting, and to be spent in under a millisecond. It saves a tenth of an adapted step.
            patience: discrete.then_some(1000),
            thin: Thin {
                up_to: if discrete { 64 } else { 32 },
                threads: if roomy { 128 } else { 64 },
                each: [4, 4],
                busy_threads: if discrete { 65536 } else { 8192 },
                lanes: 8,
            },
            matmul: Tile { size: if roomy { [128, 64] } else { [64, 64] }, each: [8, 4] },
            matrix_units: None,
            lanes: 1,
            short_threads: threads,
            split_threads: threads,
            unsplit_keys: 512,
            splits: 16,
            prefill_threads: 128,
            queries: 8,
        };
        if kind != Kind::Software {
            return hardware;
        }
        // An emulator pays for every barrier and every thread, and takes many seconds to compile an unrolled kernel.
        Self {
            matvec_threads: 64,
            matvec_lanes: 4,
            matvec_workgroups: 2,
            matvec_team_rows: 2,
            matvec_unroll: 4,
            matvec_ahead: 1,
            thin: Thin { up_to: 8, threads: 32, each: [2, 4], busy_threads: 0, lanes: 4 },
            matmul: Tile { size: [32, 16], each: [4, 4] },
            short_threads: 32,
            split_threads: 32,
            splits: 4,
            prefill_threads: 32,
            queries: 4,
            ..hardware
        }
    }

    /// The same, with no kernel that rounds activations.
    pub(crate) fn widened(&self) -> Self {
        Self { integer_dots: false, matrix_units: None, ..self.clone() }
    }

    /// Threads in a workgroup of `reduce.wgsl` or `post.wgsl`.
    pub(crate) fn reduce_threads(&self) -> usize {
        self.matvec_threads.min(256).next_multiple_of(16)
    }

    /// The threads that share a column of a delta net's state, and the columns in a workgroup. Those are few, so that
    /// there are many workgroups. On an H200, 512 rows take 235 µs with 4 lanes, 183 with 8 and 186 with 16.
    pub(crate) fn delta(&self) -> (usize, usize) {
        let lanes = self.lanes.min(8);
        (lanes, (32 / lanes).max(16))
    }

    /// For a weight of `rows` rows, each of `groups` groups that take up to `quads` quads, and whose input we
    /// `may_round` to int8.
    pub(crate) fn matvec(&self, rows: usize, groups: usize, quads: usize, may_round: bool) -> Matvec {
        let integer = self.integer_dots && may_round;
        let lanes = groups.div_ceil(groups.div_ceil(self.matvec_lanes));
        let teams = (self.matvec_threads / lanes / 2 * 2).max(2);
        // Partial sums get at most half of the shared memory, and the staged row the rest.
        let partial_bytes = |team_rows: usize| 4 * ((teams * team_rows + 1) * (lanes + 1) + teams * lanes);
        let wanted = (rows / (teams * self.matvec_workgroups)).clamp(1, self.matvec_team_rows.min(lanes));
        let fits = |&team_rows: &usize| partial_bytes(team_rows) <= self.shared_bytes / 2;
        let team_rows = (1..=wanted).rev().filter(|n| n.is_power_of_two()).find(fits).unwrap_or(1);
        let group_bytes = if integer { 48 } else { 128 };
        let room = (self.shared_bytes - partial_bytes(team_rows) - 256) / (group_bytes * lanes);
        let most_steps = room.min(self.matvec_unroll / team_rows).max(1);
        let all_steps = groups.div_ceil(lanes);
        let steps = all_steps.div_ceil(all_steps.div_ceil(most_steps));
        Matvec { integer, lanes, teams, team_rows, steps, ahead: (2 * self.matvec_ahead / quads.max(2)).max(1) }
    }

    /// The lanes and the tile for a weight of `rows` rows, each of `groups` groups.
    pub(crate) fn thin_tile(&self, rows: usize, groups: usize) -> (usize, Tile) {
        let Thin { threads, each, busy_threads, lanes, .. } = self.thin;
        let most_lanes = (busy_threads * each[0] / rows).next_power_of_two().clamp(lanes, threads);
        let lanes = groups.div_ceil(groups.div_ceil(most_lanes));
        (lanes, Tile { size: [threads / lanes * each[0], each[1]], each })
    }

    /// For `group` heads that share a cache head of `quads` quads. `None` if a head is too large.
    pub(crate) fn decode_tile(&self, threads: usize, group: usize, quads: usize) -> Option<AttentionTile> {
        let threads = attention_threads(threads, quads)?;
        let head_bytes = 16 * quads + 20 * threads + 8 * (threads / quads).min(128);
        let heads = largest_divisor(group, ((self.shared_bytes - 32 * quads) / head_bytes).min(self.queries))?;
        Some(AttentionTile { threads, rows: 1, heads })
    }

    /// The same, for prefill.
    pub(crate) fn prefill_tile(&self, group: usize, quads: usize) -> Option<AttentionTile> {
        let threads = attention_threads(self.prefill_threads, quads)?;
        let query_bytes = 16 * quads + 4 * (threads + 4) + 80;
        let queries = ((self.shared_bytes - 16 * threads) / query_bytes).min(self.queries);
        let heads = largest_divisor(group, queries)?;
        Some(AttentionTile { threads, rows: queries / heads, heads })
    }
}

/// Attention needs a thread for each quad of a head.
fn attention_threads(wanted: usize, quads: usize) -> Option<usize> {
    (quads <= 256).then(|| wanted.max(quads.next_power_of_two()))
}

fn largest_divisor(of: usize, most: usize) -> Option<usize> {
    (1..=most).rev().find(|&divisor| of.is_multiple_of(divisor))
}
