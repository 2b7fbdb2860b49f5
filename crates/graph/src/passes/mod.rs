//! Rewrites that keep a graph's meaning and make it cheaper to run.

mod buffers;
mod divide;
mod fuse;
mod narrow;
#[cfg(test)]
mod tests;

pub use buffers::Buffers;
pub use divide::{CachedBank, Division, Placement};

use crate::{Graph, Node, Origin, Rows, Value};

impl Graph {
    /// The graph that a back end should be given: fused, and computing after the last attention or recurrent layer
    /// only the rows whose logits are needed.
    #[must_use]
    pub fn optimized(mut self) -> Self {
        fuse::run(&mut self);
        self.narrowed()
    }

    /// Has the logits, and all that only they need, computed for the outputs alone.
    #[must_use]
    pub fn narrowed(mut self) -> Self {
        if !self.is_encoder && self.nodes.last().is_some_and(|node| node.rows == Rows::All) {
            narrow::run(&mut self);
        }
        self
    }

    /// How often each node is read.
    fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.nodes.len()];
        for input in self.nodes.iter().flat_map(|node| node.op.inputs()) {
            readers[input.node] += 1;
        }
        readers
    }

    /// Builds the list of nodes anew. `visit` gets each node's old index and the node, its inputs renumbered. It appends
    /// to or edits the new list, and says where the node's result now is, unless it is needed no more.
    fn rebuild(&mut self, mut visit: impl FnMut(usize, Node, &mut Vec<Node>) -> Option<Value>) {
        let mut moved: Vec<Option<Value>> = Vec::new();
        let home = |moved: &[Option<Value>], old: Value| {
            moved[old.node].map(|home| Value { node: home.node, start: home.start + old.start, width: old.width })
        };
        for (index, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            for input in node.op.inputs_mut() {
                *input = home(&moved, *input).expect("a node that is read is kept");
            }
            moved.push(visit(index, node, &mut self.nodes));
        }
        self.taps.retain_mut(|tap| tap.source.follow(&|value| home(&moved, value).map(Origin::Stored)));
    }
}

fn append(nodes: &mut Vec<Node>, node: Node) -> Value {
    let value = Value { node: nodes.len(), start: 0, width: node.width };
    nodes.push(node);
    value
}
