//! Lets nodes whose results are never needed at the same time share a buffer.

use crate::{Graph, Rows};

/// Where each node's result is kept. A node never shares a buffer with one of its inputs.
#[derive(Clone, Debug, Default)]
pub struct Buffers {
    /// For each node, an index into `shapes`.
    pub of_node: Vec<usize>,
    /// The rows and the width of each buffer.
    pub shapes: Vec<(Rows, usize)>,
}

impl Graph {
    /// Plans the buffers.
    pub fn buffers(&self) -> Buffers {
        let mut plan = Buffers::default();
        let mut readers = self.readers();
        let mut free = Vec::new();
        for node in &self.nodes {
            let shape = (node.rows, node.width);
            let reused = free.iter().rposition(|&buffer| plan.shapes[buffer] == shape).map(|at| free.remove(at));
            plan.of_node.push(reused.unwrap_or_else(|| {
                plan.shapes.push(shape);
                plan.shapes.len() - 1
            }));
            for input in node.op.inputs() {
                readers[input.node] -= 1;
                if readers[input.node] == 0 {
                    free.push(plan.of_node[input.node]);
                }
            }
        }
        plan
    }
}
