//! An encoder's step may be of any length, and a driver's watchdog bounds a submission. So the step is cut into several.

use std::ops::Range;

use blueshift_graph::{Graph, Linear, Op, PAGE_TOKENS};

use crate::step::Shape;

/// A pair of a query's element and a key takes two multiplications, in a kernel that is slower than a tiled product.
const ATTENTION_COST: u64 = 8;

/// The weights that an op multiplies one row by.
pub fn products(op: &Op) -> u64 {
    let Op::Linear(Linear { weight, bank, .. }) = op else { return 0 };
    let rows = bank.map_or(weight.rows(), |bank| weight.rows() / bank.matrices * bank.picks());
    rows as u64 * weight.cols() as u64
}

/// What a node costs for one row, in multiplications.
enum Cost {
    Fixed(u64),
    Attention { per_key: u64, most_keys: usize },
}

/// Some nodes, and the rows that their attention is computed for.
pub struct Submission {
    pub nodes: Range<usize>,
    pub attending: Range<usize>,
}

pub struct Pace {
    costs: Vec<Cost>,
    budget: u64,
}

impl Pace {
    /// `budget` is the most multiplications in a submission.
    pub fn new(graph: &Graph, budget: u64) -> Self {
        let costs = graph.nodes.iter().map(|node| match &node.op {
            Op::Attention(op) => Cost::Attention {
                per_key: ATTENTION_COST * node.width as u64,
                most_keys: graph.windows[graph.caches[op.cache].kind].map_or(usize::MAX, |keys| keys.saturating_mul(2)),
            },
            op => Cost::Fixed(products(op)),
        });
        Self { costs: costs.collect(), budget }
    }

    /// Only attention is cut within a node. A product is bounded by the size of a binding.
    pub fn submissions(&self, nodes: Range<usize>, shape: &Shape) -> Vec<Submission> {
        let (mut all, mut left) = (Vec::<Submission>::new(), None::<u64>);
        for node in nodes {
            let (per_row, divisible) = match self.costs[node] {
                Cost::Fixed(cost) => (cost, false),
                Cost::Attention { per_key, most_keys } => (per_key * shape.keys.min(most_keys) as u64, true),
            };
            let (cost, nodes) = (per_row * shape.rows as u64, node..node + 1);
            left = left.and_then(|left| left.checked_sub(cost));
            if let Some(last) = all.last_mut().filter(|_| left.is_some()) {
                last.nodes.end = nodes.end;
            } else if divisible && cost > self.budget {
                let rows = ((self.budget / per_row) as usize / PAGE_TOKENS).max(1) * PAGE_TOKENS;
                let slices = (0..shape.rows).step_by(rows).map(|first| first..shape.rows.min(first + rows));
                all.extend(slices.map(|attending| Submission { nodes: nodes.clone(), attending }));
            } else {
                all.push(Submission { nodes, attending: 0..shape.rows });
                left = self.budget.checked_sub(cost);
            }
        }
        all
    }
}
