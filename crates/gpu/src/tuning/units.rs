//! Whether a device has matrix units that our kernels can use, and the tiles for them.

use super::{AttentionTile, Tile, largest_divisor};

/// The shared memory that the kernels may take.
const SHARED_BYTES: usize = 48 << 10;

/// How the matrix units are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixUnits {
    /// The most rows of a step that thin tiles do better.
    pub thin_up_to: usize,
    /// The tiles of products, smallest first.
    pub products: [UnitTile; 4],
    /// How many of their workgroups keep the device busy.
    pub busy_workgroups: usize,
    /// Threads in an attention workgroup, two for each query.
    pub attention_threads: usize,
    /// The most keys in one of its rounds.
    pub round: usize,
    /// The widest head that one of them sums whole, and the columns that each takes of a wider one. On an H200, bands of 64
    /// take a fifth off a prefill of gemma3-1b, whose heads have 256, and would add 3% where heads have 128.
    pub head_columns: [usize; 2],
}

/// The shape of a product on matrix units. `matmul_units.wgsl` explains the words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnitTile {
    /// `each` counts a subgroup's tiles of 16 rows.
    pub tile: Tile,
    /// Groups that are unpacked in a round: 2, 4 or 8.
    pub depth: usize,
    /// Subgroups that share them.
    pub deep: usize,
    /// The most rounds that are fetched ahead.
    pub ahead: usize,
}

impl MatrixUnits {
    /// The features that they need.
    pub(crate) const FEATURES: wgpu::Features = wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX
        .union(wgpu::Features::SUBGROUP)
        .union(wgpu::Features::SHADER_F16);

    /// For subgroups of 32 threads.
    pub const WARPS: Self = Self {
        thin_up_to: 8,
        products: [
            UnitTile { tile: Tile { size: [32, 16], each: [2, 1] }, depth: 4, deep: 4, ahead: 4 },
            UnitTile { tile: Tile { size: [32, 32], each: [2, 2] }, depth: 4, deep: 4, ahead: 4 },
            UnitTile { tile: Tile { size: [64, 64], each: [2, 2] }, depth: 4, deep: 2, ahead: 2 },
            UnitTile { tile: Tile { size: [128, 128], each: [2, 4] }, depth: 2, deep: 1, ahead: 1 },
        ],
        busy_workgroups: 96,
        attention_threads: 128,
        round: 32,
        head_columns: [128, 64],
    };

    /// The kernels need 16 × 16 tiles of f16 with f32 sums, and one subgroup size that is known beforehand.
    /// With an adapter their product binds one buffer more than any other.
    pub(crate) fn choose(adapter: &wgpu::Adapter) -> Option<Self> {
        use wgpu::CooperativeScalarType::{F16, F32};
        let info = adapter.get_info();
        let suits = |unit: &wgpu::CooperativeMatrixProperties| {
            [unit.m_size, unit.n_size, unit.k_size] == [16; 3] && (unit.ab_type, unit.cr_type) == (F16, F32)
        };
        // The kernels go without bounds checks, for which only Vulkan makes up.
        let usable = info.backend == wgpu::Backend::Vulkan
            && adapter.features().contains(Self::FEATURES)
            && adapter.cooperative_matrix_properties().iter().any(suits)
            && (info.subgroup_min_size, info.subgroup_max_size) == (32, 32)
            && adapter.limits().max_compute_workgroup_storage_size as usize >= SHARED_BYTES
            && adapter.limits().max_storage_buffers_per_shader_stage >= 9;
        usable.then_some(Self::WARPS)
    }

    /// The tiles for a weight of `rows` rows, each with the most rows of a step that take it. A larger one is taken once a
    /// step fills half of it, and has enough of them.
    pub(crate) fn tiles(&self, rows: usize) -> impl Iterator<Item = (usize, UnitTile)> {
        let before = move |larger: &UnitTile| {
            let [block_rows, tile_rows] = larger.tile.size;
            ((self.busy_workgroups.div_ceil(rows.div_ceil(block_rows)) - 1) * tile_rows).max(tile_rows / 2)
        };
        self.products[1..].iter().map(before).chain([usize::MAX]).zip(self.products)
    }

    /// The tile for a bank in which a matrix meets about so many rows.
    pub(crate) fn bank_tile(&self, rows: usize) -> UnitTile {
        let [.., largest] = self.products;
        self.products.into_iter().find(|units| units.tile.size[1] >= rows).unwrap_or(largest)
    }

    /// How many attention workgroups share the columns of a head.
    pub(crate) fn bands(&self, head_dim: usize) -> usize {
        let [whole, band] = self.head_columns;
        if head_dim > whole && head_dim.is_multiple_of(band) { head_dim / band } else { 1 }
    }

    /// For `group` heads that share a cache head, with the keys in a round. `None` if the units cannot take such heads.
    pub(crate) fn prefill_tile(&self, group: usize, head_dim: usize) -> Option<(AttentionTile, usize)> {
        let (threads, queries) = (self.attention_threads, self.attention_threads / 2);
        let bytes = |round: usize| queries.max(2 * round) * (2 * head_dim + 16) + queries * (6 * round + 32) + 16;
        let round = [self.round, 16].into_iter().find(|&round| bytes(round) <= SHARED_BYTES)?;
        let heads = largest_divisor(group, queries)?;
        head_dim.is_multiple_of(16).then_some((AttentionTile { threads, rows: queries / heads, heads }, round))
    }
}
