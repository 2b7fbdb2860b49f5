//! Lets nodes whose results are never needed at the same time share a buffer.

use crate::{Graph, Op, Rows};

/// Where each node's result is kept. A node never shares a buffer with one of its inputs.
#[derive(Clone, Debug, Default)]
pub struct Buffers {
    /// For each node, an index into `shapes`.
    pub of_node: Vec<usize>,
    /// The rows and the width of each buffer. One that only another back end uses has no width.
    pub shapes: Vec<(Rows, usize)>,
}

impl Graph {
    /// Plans the buffers.
    pub fn buffers(&self) -> Buffers {
        let mut plan = Buffers::default();
        let mut readers = self.readers();
        // Outputs may ask for the head's input, once all nodes have run.
        self.head().into_iter().for_each(|head| readers[head.x.node] += 1);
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
        let mut used = vec![false; plan.shapes.len()];
        for (index, node) in self.nodes.iter().enumerate().filter(|(_, node)| !matches!(node.op, Op::Elsewhere(_))) {
            let inputs = node.op.inputs().into_iter().map(|input| input.node);
            inputs.chain([index]).for_each(|node| used[plan.of_node[node]] = true);
        }
        plan.shapes.iter_mut().zip(used).filter(|(_, used)| !used).for_each(|(shape, _)| shape.1 = 0);
        plan
    }
}
