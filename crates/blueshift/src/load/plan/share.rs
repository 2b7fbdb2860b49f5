//! What some of a graph's nodes cost on the side that runs them.

use std::collections::HashSet;

use blueshift_graph::{Bank, Graph, KvType, Limits, Segment};

use crate::{MemoryUse, cache::Layout};

/// The weight of one node.
#[derive(Clone, Copy)]
pub struct Cost<'a> {
    node: usize,
    /// Equal for two nodes that share their weight.
    identity: (&'a str, usize),
    bytes: u64,
    /// If its experts can be cached.
    pub bank: Option<Bank>,
}

/// Every weight, where a segment takes `size` bytes.
pub fn costs(graph: &Graph, size: fn(&Segment) -> u64) -> Vec<Cost<'_>> {
    let costs = graph.nodes.iter().enumerate().filter_map(|(node, own)| {
        let segments = &own.op.weight()?.segments;
        let (identity, bytes) = ((&*segments[0].name, segments.len()), segments.iter().map(size).sum());
        Some(Cost { node, identity, bytes, bank: own.op.cacheable() })
    });
    costs.collect()
}

/// One side's part of a model.
pub struct Share<'a> {
    costs: Vec<Cost<'a>>,
    pub layout: Layout,
}

impl<'a> Share<'a> {
    pub fn of(graph: &Graph, costs: &[Cost<'a>], kv_type: KvType, takes: &dyn Fn(usize) -> bool) -> Self {
        let mut seen = HashSet::new();
        // Seats are never shared.
        let counts = |cost: &&Cost<'a>| takes(cost.node) && (cost.bank.is_some() || seen.insert(cost.identity));
        let costs = costs.iter().filter(counts).copied().collect();
        Self { costs, layout: Layout::of(&graph.state_of(takes), kv_type) }
    }

    /// With at most `seats` experts of each layer, and one sequence of `tokens`.
    pub fn holds(&self, seats: usize, tokens: usize, limits: &Limits) -> MemoryUse {
        let mut held = MemoryUse { cache: self.layout.peak_bytes(tokens, limits), ..MemoryUse::default() };
        for cost in &self.costs {
            match cost.bank.filter(|bank| bank.matrices > seats) {
                Some(bank) => held.experts += cost.bytes / bank.matrices as u64 * seats as u64,
                None => held.weights += cost.bytes,
            }
        }
        MemoryUse { total: held.cache.saturating_add(held.weights + held.experts), ..held }
    }
}
