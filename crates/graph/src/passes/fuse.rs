//! Folds light ops into their heavy neighbours. On a GPU each op is a dispatch that waits for the one before it, and on
//! a CPU a meeting of all threads.

use super::append;
use crate::{Epilogue, Function, Graph, Linear, Node, Op, Value};

pub fn run(graph: &mut Graph) {
    join_products(graph);
    for rule in [gated_product, residual, gated_conv, normed_product] {
        let readers = graph.readers();
        for index in 0..graph.nodes.len() {
            if let Some((host, op)) = rule(&Context { nodes: &graph.nodes, readers: &readers }, index) {
                let name = graph.nodes[host].name.clone();
                graph.nodes[index] = Node { name, op, ..graph.nodes[index] };
            }
        }
        drop_unread(graph);
    }
}

/// Products of one input, such as Q, K and V, become one product whose weight has their segments.
fn join_products(graph: &mut Graph) {
    let last = graph.nodes.len() - 1;
    let mut products = std::collections::HashMap::<Value, usize>::new();
    graph.rebuild(|index, node, nodes| {
        if let Op::Linear(product) = &node.op
            && index != last
            && let at = *products.entry(product.x).or_insert(nodes.len())
            && let Some(first) = nodes.get_mut(at)
            && let Op::Linear(joined) = &mut first.op
        {
            joined.weight.segments.extend_from_slice(&product.weight.segments);
            first.width += node.width;
            return Some(Value { node: at, start: first.width - node.width, width: node.width });
        }
        Some(append(nodes, node))
    });
}

fn drop_unread(graph: &mut Graph) {
    let mut needed = vec![false; graph.nodes.len()];
    needed[graph.nodes.len() - 1] = true;
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        if needed[index] {
            node.op.inputs().into_iter().for_each(|input| needed[input.node] = true);
        }
    }
    // An unread node may read another, so it must lose its inputs before they are renumbered.
    let placeholder = graph.nodes[0].op.clone();
    graph.nodes.iter_mut().zip(&needed).filter(|(_, needed)| !**needed).for_each(|(n, _)| n.op = placeholder.clone());
    graph.rebuild(|index, node, nodes| needed[index].then(|| append(nodes, node)));
}

struct Context<'a> {
    nodes: &'a [Node],
    readers: &'a [usize],
}

impl Context<'_> {
    /// The op behind `value`, if `value` is all of its result and nothing else reads it.
    fn sole(&self, value: Value) -> Option<&Op> {
        let node = &self.nodes[value.node];
        (self.readers[value.node] == 1 && value.width == node.width).then_some(&node.op)
    }
}

/// What a rule gives for a node that it applies to: the node whose name it takes, and its new op.
type Fused = Option<(usize, Op)>;

/// `activation(gate) · up`, where both come from one product.
fn gated_product(graph: &Context, index: usize) -> Fused {
    let Op::Mul(a, b) = graph.nodes[index].op else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(activated, up)| {
        let &Op::Map { x: gate, function: Function::Activation(activation) } = graph.sole(activated)? else {
            return None;
        };
        let Op::Linear(product) = &graph.nodes[gate.node].op else { return None };
        let [first, second] = &product.weight.segments[..] else { return None };
        let halves = Value { start: 0, width: product.weight.rows(), ..gate };
        let fits = first.tensor.dtype == second.tensor.dtype
            && first.rows() == second.rows()
            && graph.readers[gate.node] == 2
            && halves.chunks() == [gate, up];
        fits.then(|| (gate.node, Op::Linear(Linear { epilogue: Epilogue::Gated(activation), ..product.clone() })))
    })
}

/// A product or a norm, added to another value.
fn residual(graph: &Context, index: usize) -> Fused {
    let Op::Add(a, b) = graph.nodes[index].op else { return None };
    [(b, a), (a, b)].into_iter().find_map(|(branch, other)| {
        let mut op = graph.sole(branch)?.clone();
        match &mut op {
            Op::Linear(Linear { epilogue: epilogue @ Epilogue::None, .. }) => *epilogue = Epilogue::Add(other),
            Op::Norm { add: add @ None, .. } => *add = Some(other),
            _ => return None,
        }
        Some((branch.node, op))
    })
}

/// A convolution with a gate after it, and perhaps one before it.
fn gated_conv(graph: &Context, index: usize) -> Fused {
    let Op::Mul(a, b) = graph.nodes[index].op else { return None };
    [(b, a), (a, b)].into_iter().find_map(|(mixed, gate)| {
        let Op::Conv(conv) = graph.sole(mixed)? else { return None };
        let mut conv = conv.clone();
        if conv.gate_out.replace(gate).is_some() {
            return None;
        }
        if let Some(&Op::Mul(gate, x)) = graph.sole(conv.x) {
            (conv.gate_in, conv.x) = (Some(gate), x);
        }
        Some((mixed.node, Op::Conv(conv)))
    })
}

/// A norm that only a product reads.
fn normed_product(graph: &Context, index: usize) -> Fused {
    let Op::Linear(product) = &graph.nodes[index].op else { return None };
    let Op::Norm { x, norm, add: None } = graph.sole(product.x)? else { return None };
    Some((index, Op::Linear(Linear { x: *x, norm: Some(norm.clone()), ..product.clone() })))
}
