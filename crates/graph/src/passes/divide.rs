//! Shares a graph out between a device and the host.
//!
//! Both get every node, under the same number, so a value has the same buffer and lifetime on both sides.

use std::ops::Range;

use super::append;
use crate::{Bank, Graph, Linear, Node, Op, Segment, Value};

/// What a device takes of a graph.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// Its nodes. The host has those before and after.
    pub nodes: Range<usize>,
    /// The most experts of one layer that it holds at a time.
    pub seats: usize,
}

/// A graph for each side.
pub struct Division {
    /// What the device loads.
    pub device: Graph,
    /// What the host loads, if the device does not take every node.
    pub host: Option<Graph>,
    /// The device's nodes, by their new numbers.
    pub nodes: Range<usize>,
    /// The device's banks that have fewer seats than experts.
    pub banks: Vec<CachedBank>,
}

/// The experts that take turns in a bank's seats.
pub struct CachedBank {
    /// The product. Its [`Op::Seats`] is the node before it.
    pub node: usize,
    /// The numbers of the experts that each row wants.
    pub picks: Value,
    /// How many it holds at a time.
    pub seats: usize,
    /// The segments of each.
    pub experts: Vec<Vec<Segment>>,
}

impl Op {
    /// The bank, if it is of experts so alike that any can take another's seat.
    pub fn cacheable(&self) -> Option<Bank> {
        let Self::Linear(Linear { weight, bank: Some(bank @ Bank { routes: Some(_), .. }), .. }) = self else {
            return None;
        };
        let form = |segment: &Segment| (segment.tensor.dtype, segment.rows(), segment.bias.is_some());
        let next_expert = &weight.segments[weight.segments.len() / bank.matrices..];
        weight.segments.iter().zip(next_expert).all(|(a, b)| form(a) == form(b)).then_some(*bank)
    }

    /// The number of the cache or of the recurrent state that it keeps.
    fn memory(&mut self) -> (Option<&mut usize>, Option<&mut usize>) {
        match self {
            Self::Attention(op) => (Some(&mut op.cache), None),
            Self::Conv(op) => (None, Some(&mut op.state)),
            Self::Delta(op) => (None, Some(&mut op.state)),
            Self::Scan(op) => (None, Some(&mut op.state)),
            _ => (None, None),
        }
    }
}

impl Graph {
    /// Divides a graph that has been [narrowed](Self::narrowed).
    pub fn divided(mut self, placement: &Placement) -> Division {
        let (mut banks, whole) = (Vec::new(), placement.nodes.len() == self.nodes.len());
        self.rebuild(|index, mut node, nodes| {
            let bank = node.op.cacheable().filter(|bank| bank.matrices > placement.seats);
            if let Some(bank @ Bank { routes: Some(picks), .. }) = bank.filter(|_| placement.nodes.contains(&index))
                && let Op::Linear(product) = &mut node.op
            {
                let (segments, seats) = (&mut product.weight.segments, placement.seats);
                let experts: Vec<_> = segments.chunks(segments.len() / bank.matrices).map(<[_]>::to_vec).collect();
                segments.truncate(seats * experts[0].len());
                // Two products with the same experts must not share their seats.
                segments.iter_mut().for_each(|segment| segment.name += &format!(" in node {index}"));
                let name = format!("{}.seats", node.name);
                let routes = append(nodes, Node { name, op: Op::Seats(picks), width: picks.width, rows: node.rows });
                product.bank = Some(Bank { matrices: seats, routes: Some(routes), ..bank });
                banks.push(CachedBank { node: nodes.len(), picks, seats, experts });
            }
            Some(append(nodes, node))
        });
        let nodes = placement.nodes.start..placement.nodes.end + banks.len();
        let host = (!whole).then(|| self.part(&|index| !nodes.contains(&index)));
        Division { device: self.part(&|index| nodes.contains(&index)), host, nodes, banks }
    }

    /// The caches and states of some nodes, as a graph with no nodes.
    pub fn state_of(&self, takes: &dyn Fn(usize) -> bool) -> Self {
        let mut state = Self { windows: self.windows.clone(), ropes: self.ropes.clone(), ..Self::default() };
        for (_, node) in
            self.nodes.iter().enumerate().filter(|(index, node)| takes(*index) && node.op.weight().is_none())
        {
            let mut op = node.op.clone();
            let (cache, slot) = op.memory();
            state.caches.extend(cache.map(|cache| self.caches[*cache]));
            state.states.extend(slot.map(|slot| self.states[*slot]));
        }
        if self.is_encoder && !state.caches.is_empty() {
            state.caches.clone_from(&self.caches);
        }
        state
    }

    fn part(&self, takes: &dyn Fn(usize) -> bool) -> Self {
        let (mut caches, mut states) = (0.., 0..);
        let nodes = self.nodes.iter().enumerate().map(|(index, node)| {
            let mut op = if takes(index) { node.op.clone() } else { Op::Elsewhere(node.op.inputs()) };
            let (cache, slot) = op.memory();
            cache.into_iter().zip(&mut caches).for_each(|(old, new)| *old = new);
            slot.into_iter().zip(&mut states).for_each(|(old, new)| *old = new);
            Node { name: node.name.clone(), op, ..*node }
        });
        Self { nodes: nodes.collect(), ..self.state_of(takes) }
    }
}
