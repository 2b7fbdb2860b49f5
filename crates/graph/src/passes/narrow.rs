//! Only attention and recurrent layers mix rows, so what follows the last of them is needed for the outputs alone.

use std::collections::HashMap;

use super::append;
use crate::{Graph, Node, Op, Rows};

pub fn run(graph: &mut Graph) {
    let mixes = |node: &Node| match node.op {
        // These look up what the step says of each row.
        Op::Embed { .. } | Op::Supply { .. } => true,
        _ => matches!(node.op, Op::Attention(_) | Op::Conv(_) | Op::Delta(_) | Op::Scan(_)),
    };
    let last_mixer = graph.nodes.iter().rposition(mixes).expect("a graph starts with an embedding");
    let last = graph.nodes.len() - 1;
    let mut gathered = HashMap::new();
    graph.rebuild(|index, mut node, nodes| {
        let mut gather = |nodes: &mut Vec<Node>, x: crate::Value| {
            let name = format!("{}.outputs", nodes[x.node].name);
            let node = Node { name, op: Op::Gather(x), width: x.width, rows: Rows::Outputs };
            *gathered.entry(x).or_insert_with(|| append(nodes, node))
        };
        if index > last_mixer {
            node.rows = Rows::Outputs;
            for input in node.op.inputs_mut() {
                if nodes[input.node].rows == Rows::All {
                    *input = gather(nodes, *input);
                }
            }
        }
        let value = append(nodes, node);
        Some(if index == last && index == last_mixer { gather(nodes, value) } else { value })
    });
}
