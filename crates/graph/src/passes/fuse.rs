//! Folds light ops into their heavy neighbours. On a GPU each op is a dispatch that waits for the one before it, and on
//! a CPU a meeting of all threads.

use super::append;
use crate::{Epilogue, Function, Graph, Linear, Node, Op, Origin, Value, Weight};

pub fn run(graph: &mut Graph) {
    apply(graph, &[gated_product]);
    join_products(graph);
    apply(graph, &[residual, activated_conv, gated_conv, normed_product]);
}

fn apply(graph: &mut Graph, rules: &[fn(&Context, usize) -> Fused]) {
    for rule in rules {
        let readers = graph.readers();
        let mut products = vec![0; readers.len()];
        for node in &graph.nodes {
            if let Op::Linear(product) = &node.op {
                products[product.x.node] += 1;
            }
        }
        for index in 0..graph.nodes.len() {
            if let Some((host, op)) =
                rule(&Context { nodes: &graph.nodes, readers: &readers, products: &products }, index)
            {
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
        if let Op::Linear(product @ Linear { bank: None, epilogue: Epilogue::None, .. }) = &node.op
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
    graph.taps.retain_mut(|tap| tap.source.follow(&|value| recover(&graph.nodes, &needed, value)));
    // An unread node may read another, so it must lose its inputs before they are renumbered.
    let placeholder = graph.nodes[0].op.clone();
    graph.nodes.iter_mut().zip(&needed).filter(|(_, needed)| !**needed).for_each(|(n, _)| n.op = placeholder.clone());
    graph.rebuild(|index, node, nodes| needed[index].then(|| append(nodes, node)));
}

/// How to get a value from the nodes that are `kept`.
fn recover(nodes: &[Node], kept: &[bool], value: Value) -> Option<Origin> {
    let (node, from) = (&nodes[value.node], |x| recover(nodes, kept, x));
    if kept[value.node] {
        return Some(Origin::Stored(value));
    }
    let is_its_sum = |sum: &Node| sum.name == node.name && sum.op.inputs().first() == node.op.inputs().first();
    let sum = (value.node + 1..nodes.len()).find(|&at| is_its_sum(&nodes[at]));
    match (&node.op, sum.and_then(|at| Some((at, nodes[at].op.addend()?)))) {
        _ if value.width < node.width => None,
        (Op::Norm { x, norm, add: None }, _) => Some(Origin::Normed(from(*x)?.into(), norm.clone())),
        (_, Some((at, addend))) => Some(Origin::Less([from(Value { node: at, ..value })?, from(addend)?].into())),
        (Op::Linear(Linear { x, weight, norm: None, bank: None, epilogue: Epilogue::None }), _) => {
            Some(Origin::Product(from(*x)?.into(), weight.clone()))
        }
        _ => None,
    }
}

struct Context<'a> {
    nodes: &'a [Node],
    readers: &'a [usize],
    /// How many of each node's readers multiply it by a weight.
    products: &'a [usize],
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

/// A gate and what it multiplies, where they are like products of one input.
fn gated_product(graph: &Context, index: usize) -> Fused {
    let Op::Gate { gate: host, x, activation } = graph.nodes[index].op else { return None };
    let (Op::Linear(gate), Op::Linear(up)) = (graph.sole(host)?, graph.sole(x)?) else { return None };
    let plain = |product: &Linear| {
        product.epilogue == Epilogue::None
            && product.weight.segments.len() == product.bank.map_or(1, |bank| bank.matrices)
    };
    let pairs = || gate.weight.segments.iter().zip(&up.weight.segments);
    let alike = pairs().all(|(gate, up)| gate.tensor.dtype == up.tensor.dtype && gate.rows() == up.rows());
    (plain(gate) && plain(up) && alike && (gate.x, gate.bank) == (up.x, up.bank)).then(|| {
        let weight = Weight { segments: pairs().flat_map(|(gate, up)| [gate.clone(), up.clone()]).collect() };
        (host.node, Op::Linear(Linear { weight, epilogue: Epilogue::Gated(activation), ..gate.clone() }))
    })
}

/// A product, a norm or a mix, added to another value.
fn residual(graph: &Context, index: usize) -> Fused {
    let Op::Add(a, b) = graph.nodes[index].op else { return None };
    [(b, a), (a, b)].into_iter().find_map(|(branch, other)| {
        let mut op = graph.sole(branch)?.clone();
        match &mut op {
            Op::Linear(Linear { epilogue: epilogue @ Epilogue::None, bank: None, .. }) => {
                *epilogue = Epilogue::Add(other)
            }
            Op::Norm { add: add @ None, .. } | Op::Mix { add: add @ None, .. } => *add = Some(other),
            _ => return None,
        }
        Some((branch.node, op))
    })
}

/// A convolution with a non-linearity after it.
fn activated_conv(graph: &Context, index: usize) -> Fused {
    let Op::Map { x, function: Function::Activation(activation) } = graph.nodes[index].op else { return None };
    let Op::Conv(conv) = graph.sole(x)? else { return None };
    let mut conv = conv.clone();
    conv.activation.replace(activation).is_none().then_some((x.node, Op::Conv(conv)))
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

/// A norm of whole rows that only products read. Each does it anew, which costs less than a step of its own.
fn normed_product(graph: &Context, index: usize) -> Fused {
    let Op::Linear(product) = &graph.nodes[index].op else { return None };
    let Op::Norm { x, norm, add: None } = &graph.nodes[product.x.node].op else { return None };
    let whole = [norm.width(), product.x.width, product.weight.cols()] == [x.width; 3];
    (whole && graph.products[product.x.node] == graph.readers[product.x.node])
        .then(|| (index, Op::Linear(Linear { x: *x, norm: Some(norm.clone()), ..product.clone() })))
}
