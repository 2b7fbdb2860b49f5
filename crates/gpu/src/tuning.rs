//! Kernel choice: every size and variant that depends on the device is decided here.
//!
//! The figures come from `examples/tune.rs` on an H100.

/// What a device's kernels are built with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The largest buffer. Larger weights are split.
    pub binding_bytes: u64,
    /// Shared memory in a workgroup.
    pub shared_bytes: usize,
    /// Rows in a step. A step is one submission, and a slow device must finish it before its driver's watchdog bites.
    pub step_rows: usize,
    /// Whether quantised weights multiply int8 activations.
    pub integer_dots: bool,
    /// The most rows for which a product streams the weights once for each, instead of using tiles.
    pub matvec_up_to: usize,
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
    /// A matmul workgroup's rows of weights, and of activations.
    pub matmul_tile: [usize; 2],
    /// A matmul thread's rows of weights, and of activations.
    pub matmul_each: [usize; 2],
    /// Threads in an attention workgroup during decode.
    pub decode_threads: usize,
    /// The most keys for which decode attention is not split along the cache.
    pub unsplit_keys: usize,
    /// Workgroups along the cache beyond that.
    pub splits: usize,
    /// Threads in an attention workgroup during prefill.
    pub prefill_threads: usize,
    /// The most queries in an attention workgroup.
    pub queries: usize,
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
    pub(crate) fn choose(info: &wgpu::AdapterInfo, limits: &wgpu::Limits, binding_bytes: u64, baseline: bool) -> Self {
        let shared_bytes = limits.max_compute_workgroup_storage_size as usize;
        let roomy = shared_bytes >= 32 << 10;
        // Apple's GPUs have no instruction for integer dot products, and a browser may lack the function.
        let integer_dots = !baseline && matches!(info.backend, wgpu::Backend::Vulkan | wgpu::Backend::Dx12);
        let hardware = Self {
            binding_bytes,
            shared_bytes,
            step_rows: if info.device_type == wgpu::DeviceType::DiscreteGpu { 512 } else { 128 },
            integer_dots,
            matvec_up_to: 8,
            matvec_threads: 256,
            matvec_lanes: 32,
            matvec_workgroups: 256,
            matvec_team_rows: 8,
            matvec_unroll: 32,
            matvec_ahead: 4,
            matmul_tile: if roomy { [128, 64] } else { [64, 64] },
            matmul_each: [8, 4],
            decode_threads: 256,
            unsplit_keys: 512,
            splits: 32,
            prefill_threads: 128,
            queries: 16,
        };
        if info.device_type != wgpu::DeviceType::Cpu {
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
            matmul_tile: [32, 16],
            matmul_each: [4, 4],
            decode_threads: 32,
            splits: 4,
            prefill_threads: 32,
            queries: 4,
            ..hardware
        }
    }

    /// For a weight of `rows` rows, each of `groups` groups that take up to `quads` quads.
    pub(crate) fn matvec(&self, rows: usize, groups: usize, quads: usize, quantized: bool) -> Matvec {
        let integer = self.integer_dots && quantized;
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

    /// For up to `rows` rows and `heads` heads that share a cache head of `quads` quads. `None` if a head is too large.
    pub(crate) fn attention(&self, threads: usize, rows: usize, heads: usize, quads: usize) -> Option<AttentionTile> {
        let threads = threads.max(quads.next_power_of_two());
        let query_bytes = 16 * quads + 4 * (threads + 4) + 80;
        let most = (self.shared_bytes.saturating_sub(16 * threads) / query_bytes).min(self.queries);
        let heads = (1..=most.min(heads)).rev().find(|&n| heads.is_multiple_of(n))?;
        (threads <= 256.max(self.decode_threads)).then_some(AttentionTile {
            threads,
            rows: rows.min(most / heads),
            heads,
        })
    }
}
