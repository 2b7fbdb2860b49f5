//! The kernels that multiply several rows at once, each with the one that prepares its input.

use blueshift_graph::{Linear, Node};
use minijinja::context;

use super::{Lowering, THREADS, norm_params};
use crate::{
    Result,
    kernel::{Kernel, Operand},
    tuning::{Tile, UnitTile},
    weights::GROUP,
};

/// A product, with its input and its norm's factors on the device.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub node: &'a Node,
    pub linear: &'a Linear,
    pub x: &'a Operand,
    pub factors: Option<&'a wgpu::Buffer>,
}

/// One way to do it.
pub struct Tiled {
    /// The most rows of a step that takes this way.
    pub up_to: usize,
    /// Prepares the input, with so many workgroups for each row.
    pub scaling: Option<(Kernel, usize)>,
    /// The product, with its input bound.
    pub kernel: Kernel,
    pub tile: Tile,
    /// Whether the tiles of one block of weights run together.
    pub rows_first: bool,
}

impl Lowering<'_> {
    /// The ways for ever more rows. There is none that no step would take.
    pub(super) fn tilings(&mut self, product: Product) -> Result<Vec<Tiled>> {
        let Product { node, linear, .. } = product;
        let (tuning, capacity) = (self.tuning, self.capacity(node.rows));
        let units = tuning.matrix_units.filter(|_| self.weights.get(&node.op, &linear.weight).fits_f16);
        if let Some(bank) = &linear.bank {
            let tile = units.map(|units| units.bank_tile(capacity * bank.picks() / bank.matrices));
            return Ok(vec![self.square(product, usize::MAX, tile)?]);
        }
        let mut taken = units.map_or(tuning.thin.up_to, |units| units.thin_up_to);
        let mut tilings = vec![self.thin(product, taken)?];
        let squares = match units {
            Some(units) => units.tiles(linear.weight.rows()).map(|(up_to, tile)| (up_to, Some(tile))).collect(),
            None => vec![(usize::MAX, None)],
        };
        for (up_to, tile) in squares {
            if taken < up_to.min(capacity) {
                tilings.push(self.square(product, up_to, tile)?);
                taken = up_to;
            }
        }
        Ok(tilings)
    }

    fn thin(&mut self, Product { node, linear, x, factors }: Product, up_to: usize) -> Result<Tiled> {
        let (tuning, groups, norm) = (self.tuning, x.width.div_ceil(GROUP), linear.norm.as_ref());
        let parts = &self.weights.get(&node.op, &linear.weight).parts;
        let integer = tuning.integer_dots && parts.iter().all(|part| part.may_round(x.width));
        let (lanes, tile) = tuning.thin_tile(linear.weight.rows(), groups);
        let rows = up_to.next_multiple_of(tile.size[1]);
        let planes = self.scratch("planes", rows * groups * GROUP)?;
        let row_scales = norm.map(|_| self.scratch("row scales", rows)).transpose()?;

        // A norm needs the whole row in one workgroup.
        let (threads, across) = if norm.is_some() { (2 * THREADS, 1) } else { (THREADS, groups.div_ceil(THREADS)) };
        let params = context! { integer, norm => norm_params(norm) };
        let scaling = Kernel::new("planes").with(params.clone()).with(context! { groups, threads, across });
        let scaling = scaling.input_quads(x).may_read("factors", "vec4f", factors).writes("out", "vec4u", &planes);
        let scaling = row_scales.iter().fold(scaling, |kernel, scales| kernel.writes("row_scales", "f32", scales));
        let kernel = Kernel::new("matmul_thin").with(params).with(context! { lanes });
        let kernel = kernel.chosen(activations(integer), "a few rows share one pass over the weights");
        let kernel = kernel.reads("x", "vec4u", &planes).may_read("row_scales", "f32", row_scales.as_ref());
        Ok(Tiled { up_to, scaling: Some((scaling, across)), kernel, tile, rows_first: true })
    }

    fn square(&mut self, product: Product, up_to: usize, units: Option<UnitTile>) -> Result<Tiled> {
        let Product { node, linear, x, factors } = product;
        let (picks, norm) = (x.pieces.0, linear.norm.as_ref());
        let capacity = self.capacity(node.rows) * picks;
        let Some(UnitTile { tile, depth, deep, ahead }) = units else {
            let (mut input, mut scaling) = (x.clone(), None);
            if norm.is_some() {
                input = Operand::packed(self.scratch("scaled rows", capacity * x.width)?, x.width);
                scaling = Some((Self::scaling(x, norm, factors, 0).output(&input), picks));
            }
            let (kernel, tile) = (Kernel::new("matmul").input_quads(&input), self.tuning.matmul);
            let kernel = kernel.chosen(sides(tile), "many rows, and no matrix units for them");
            return Ok(Tiled { up_to, scaling, kernel, tile, rows_first: false });
        };
        let rounds = x.width.div_ceil(depth * GROUP);
        let ahead = rounds.div_ceil(rounds.div_ceil(ahead));
        let halves = rounds.next_multiple_of(ahead) * depth * GROUP;
        let (scaled, row_scales) =
            (self.scratch("scaled rows", capacity * halves / 2)?, self.scratch("row scales", capacity)?);
        let scaling = Self::scaling(x, norm, factors, halves).writes("out", "vec2u", &scaled);
        let kernel = Kernel::new("matmul_units").on_matrix_units().with(context! { halves, depth, deep, ahead });
        let kernel = kernel.chosen(sides(tile), "many rows on matrix units, in the largest tile that fills the device");
        Ok(Tiled {
            up_to,
            scaling: Some((scaling.writes("row_scales", "f32", &row_scales), picks)),
            kernel: kernel.reads("x", "vec4u", &scaled).reads("row_scales", "f32", &row_scales),
            tile,
            rows_first: linear.bank.is_none(),
        })
    }
}

/// What a kernel multiplies its weights by.
pub fn activations(integer: bool) -> &'static str {
    if integer { "int8" } else { "f32" }
}

fn sides(Tile { size: [weights, rows], .. }: Tile) -> String {
    format!("{weights}×{rows}")
}
