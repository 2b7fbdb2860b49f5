//! Routing, and the sorting of picks by their matrix. The host never learns which experts a row takes.

use blueshift_graph::{Bank, Groups, Node, Routing, Value};
use minijinja::context;

use super::{Lowering, Vectors, count_name};
use crate::{
    Result,
    kernel::{Kernel, Operand, float},
    replay::Count,
};

/// The most tiles that the picks of `rows` rows can fill, when each tile has one matrix.
pub fn most_tiles(bank: &Bank, rows: usize, tile_rows: usize) -> usize {
    let picks = rows * bank.picks();
    picks.min((picks + bank.matrices * (tile_rows - 1)) / tile_rows)
}

impl Lowering<'_> {
    pub(super) fn route(
        &mut self,
        node: &Node,
        logits: Value,
        routing: &Routing,
        vectors: &Vectors,
        out: &Operand,
    ) -> Result<()> {
        let Routing { picks, scoring, groups, normalized, scale, .. } = *routing;
        let groups = groups.map(|Groups { count, kept, ranked_by }| context! { count, kept, ranked_by });
        let kernel = Kernel::new("route")
            .with(context! { picks, groups, normalized, scale => float(scale), softmax => scoring.is_softmax() })
            .with(context! { biased => routing.bias.is_some() })
            .input("logits", self.operand(logits))
            .may_read("bias", "f32", self.constants(&vectors.bias)?.as_ref())
            .output(out);
        let rows = node.rows;
        self.push(kernel, move |step| [1, step.count(rows), 1]);
        Ok(())
    }

    /// Sorts the picks into tiles in steps that have `rows`, and gives the tiled product what it needs to find them.
    pub(super) fn sort(
        &mut self,
        node: &Node,
        bank: &Bank,
        tile_rows: usize,
        rows: impl Count,
        product: Kernel,
    ) -> Result<Kernel> {
        let capacity = self.capacity(node.rows);
        let tiles = most_tiles(bank, capacity, tile_rows);
        if tiles > self.device.raw.limits().max_compute_workgroups_per_dimension as usize {
            return Err(self.unsupported("it picks too many matrices for this GPU"));
        }
        let sorted = self.scratch("the sorted picks", 3 * tiles + capacity * bank.picks())?;
        let params =
            context! { tiles, tile_rows, matrices => bank.matrices, picks => bank.picks(), count => count_name(node) };
        let kernel = Kernel::new("sort").with(params).input("routes", bank.routes.map(|routes| self.operand(routes)));
        self.push(kernel.writes("sorted", "u32", &sorted), move |step| [rows(step).min(1), 1, 1]);
        Ok(product.with(context! { tiles }).reads("sorted", "u32", &sorted))
    }
}
