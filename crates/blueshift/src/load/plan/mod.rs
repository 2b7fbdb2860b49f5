//! Decides what goes where, before any weight is read: the first placement, from fastest to slowest, that fits.

mod bound;
mod share;

use std::ops::Range;

use blueshift_graph::{Graph, KvType, Limits, PAGE_TOKENS, Placement, Segment};
pub use bound::{Bound, Side, Source};
use share::{Share, costs};

use crate::{DeviceInfo, DeviceKind, MemoryPlan, MemoryUse, Result, cache::Layout};

/// No back end takes larger steps, so these limits overstate the cache, if anything.
pub const TYPICAL_LIMITS: Limits = Limits { rows: 512, outputs: 1, pages: usize::MAX, steps_in_flight: 1 };

/// The context for which weights make way, if the caller names none. Within this range it may take a quarter of the room.
const USEFUL_CONTEXT: Range<usize> = 512..4096;

/// As seats, it stands for all experts.
const ALL: usize = usize::MAX;

/// A model, and what it may have.
pub struct Planner<'a> {
    pub graph: &'a Graph,
    pub kv_type: KvType,
    pub wanted_context: Option<usize>,
    pub own_context: usize,
    pub device: DeviceInfo,
    /// The device's, when it has the whole model.
    pub limits: Limits,
    /// What a segment takes on the device.
    pub size: fn(&Segment) -> u64,
    pub bounds: Vec<Bound>,
}

/// How a model is to be loaded.
pub struct Plan {
    pub shown: MemoryPlan,
    pub placement: Placement,
    pub limits: Limits,
    /// Of the whole model.
    pub layout: Layout,
    /// What all sequences together may hold, by that layout.
    pub cache_bytes: u64,
    /// What the device holds at the context that the placement was chosen for.
    pub assured_bytes: u64,
}

/// A choice of nodes for the device.
struct Candidate<'a> {
    nodes: Range<usize>,
    device: Share<'a>,
    host: Share<'a>,
}

impl Planner<'_> {
    pub fn plan(&self) -> Result<Plan> {
        let (layers, costs) = (layers(self.graph), [costs(self.graph, self.size), costs(self.graph, stored_size)]);
        let candidate = |nodes: Range<usize>| Candidate {
            device: Share::of(self.graph, &costs[0], self.kv_type, &|node| nodes.contains(&node)),
            host: Share::of(self.graph, &costs[1], self.kv_type, &|node| !nodes.contains(&node)),
            nodes,
        };
        let whole = candidate(0..self.graph.nodes.len());
        let useful = self.useful_context(&whole);
        if self.longest(&whole, ALL) >= useful {
            return Ok(self.conclude(&whole, ALL, useful, &layers));
        }

        // The embedding leaves a GPU first, then the head, and then layer after layer.
        let mut candidates = vec![whole];
        if let [first, .., head] = layers[..]
            && self.device.kind != DeviceKind::Cpu
            && !self.graph.is_encoder
        {
            candidates.push(candidate(first..self.graph.nodes.len()));
            candidates.extend(layers[..layers.len() - 1].iter().map(|&start| candidate(start..head)));
        }
        let banks = || costs[0].iter().filter_map(|cost| cost.bank);
        let (experts, picks) = banks().fold((0, 0), |(e, p), bank| (bank.matrices.max(e), bank.picks().max(p)));
        // Experts are cached before any layer leaves, and the fewest seats come last.
        let mut tries: Vec<_> = candidates.iter().take(if experts > 0 { 3 } else { ALL }).map(|c| (c, ALL)).collect();
        if experts > 0 {
            let mut frugal: Vec<_> = candidates.iter().collect();
            // An embedding that is not also the head costs nothing on the host, and its room is better spent on experts.
            if frugal.len() > 1 && self.holds(frugal[1], ALL, 0)[0].weights < self.holds(frugal[0], ALL, 0)[0].weights {
                frugal.swap(0, 1);
            }
            tries.extend([picks, 1].into_iter().flat_map(|seats| frugal.iter().map(move |&c| (c, seats))));
        }

        let reaches: Vec<_> = tries.iter().map(|&(candidate, seats)| self.longest(candidate, seats)).collect();
        let (best, &longest) = reaches.iter().enumerate().max_by_key(|(_, reach)| **reach).expect("there is a try");
        let least = self.wanted_context.unwrap_or(PAGE_TOKENS.min(self.own_context));
        if longest < least {
            return Err(self.refusal(tries[best], least, longest));
        }
        let context = useful.min(longest);
        let (candidate, seats) = tries[reaches.iter().position(|&reach| reach >= context).unwrap_or(best)];
        let more = (seats.min(experts)..experts).rev().find(|&more| self.longest(candidate, more + 1) >= context);
        Ok(self.conclude(candidate, more.map_or(seats, |more| more + 1), context, &layers))
    }

    fn useful_context(&self, whole: &Candidate) -> usize {
        self.wanted_context.unwrap_or_else(|| {
            let Range { start, end } = USEFUL_CONTEXT;
            let room = self.budget().unwrap_or(u64::MAX) / 4;
            whole.device.layout.longest(end, room, &self.limits).max(start).min(self.own_context)
        })
    }

    fn budget(&self) -> Option<u64> {
        self.bounds.iter().filter(|bound| bound.on != Side::Host).map(|bound| bound.bytes).min()
    }

    /// A relay runs one step at a time.
    fn limits(&self, candidate: &Candidate, seats: usize) -> Limits {
        let is_whole = seats == ALL && candidate.nodes.len() == self.graph.nodes.len();
        Limits { steps_in_flight: if is_whole { self.limits.steps_in_flight } else { 1 }, ..self.limits }
    }

    /// On the device, and on the host.
    fn holds(&self, candidate: &Candidate, seats: usize, tokens: usize) -> [MemoryUse; 2] {
        let limits = self.limits(candidate, seats);
        [candidate.device.holds(seats, tokens, &limits), candidate.host.holds(ALL, tokens, &limits)]
    }

    /// What counts against a bound.
    fn counted(&self, candidate: &Candidate, seats: usize, tokens: usize, on: Side) -> MemoryUse {
        let [device, host] = self.holds(candidate, seats, tokens);
        match on {
            Side::Device => device,
            Side::Host => host,
            Side::Both => MemoryUse {
                weights: device.weights + host.weights,
                cache: device.cache.saturating_add(host.cache),
                total: device.total.saturating_add(host.total),
                ..device
            },
        }
    }

    /// The longest context that keeps within every bound. It may be zero.
    fn longest(&self, candidate: &Candidate, seats: usize) -> usize {
        let (most, limits) = (self.wanted_context.unwrap_or(self.own_context), self.limits(candidate, seats));
        let within = |bound: &Bound| {
            let MemoryUse { weights, experts, .. } = self.counted(candidate, seats, 0, bound.on);
            let layout = match bound.on {
                Side::Device => candidate.device.layout.clone(),
                Side::Host => candidate.host.layout.clone(),
                Side::Both => Layout::of(self.graph, self.kv_type),
            };
            bound.bytes.checked_sub(weights + experts).map_or(0, |spare| layout.longest(most, spare, &limits))
        };
        self.bounds.iter().map(within).fold(candidate.device.layout.longest(most, u64::MAX, &limits), usize::min)
    }

    fn refusal(&self, (candidate, seats): (&Candidate, usize), tokens: usize, longest: usize) -> crate::Error {
        let needs = |on| self.counted(candidate, seats, tokens, on);
        let broken = self.bounds.iter().filter(|bound| needs(bound.on).total > bound.bytes).min_by_key(|b| b.bytes);
        bound::refusal(broken.copied(), needs(broken.map_or(Side::Device, |bound| bound.on)), tokens, longest)
    }

    /// `assured` is the context that the choice was made for. The model gets as much more as fits.
    fn conclude(&self, candidate: &Candidate, seats: usize, assured: usize, layers: &[usize]) -> Plan {
        let (context, limits) = (self.longest(candidate, seats), self.limits(candidate, seats));
        let layout = Layout::of(self.graph, self.kv_type);
        // Each side's caches grow in step with the whole, so the bound with the least to spare decides.
        let scaled = self.bounds.iter().filter_map(|bound| {
            let held = self.counted(candidate, seats, context, bound.on);
            let spare = u128::from(bound.bytes - held.weights - held.experts);
            (spare * u128::from(layout.peak_bytes(context, &limits))).checked_div(held.cache.into())
        });
        let cache_bytes = scaled.fold(u64::MAX.into(), u128::min) as u64;

        let ([device, host], on_gpu) = (self.holds(candidate, seats, context), self.device.kind != DeviceKind::Cpu);
        let on_gpu_at = |node: &usize| on_gpu && candidate.nodes.contains(node);
        let starts = &layers[..layers.len().saturating_sub(1)];
        let gpu_layers = starts.iter().filter(|start| on_gpu_at(start)).count();
        let shown = MemoryPlan {
            device: self.device.clone(),
            budget_bytes: self.budget(),
            context,
            gpu_layers,
            cpu_layers: starts.len() - gpu_layers,
            embedding_on_gpu: on_gpu_at(&0),
            head_on_gpu: on_gpu_at(&(self.graph.nodes.len() - 1)),
            cached_experts: (device.experts > 0).then_some(seats),
            gpu: if on_gpu { device } else { host },
            cpu: if on_gpu { host } else { device },
        };
        let (placement, [assured, _]) =
            (Placement { nodes: candidate.nodes.clone(), seats }, self.holds(candidate, seats, assured));
        Plan { shown, placement, limits, layout, cache_bytes, assured_bytes: assured.total }
    }
}

pub fn stored_size(segment: &Segment) -> u64 {
    segment.tensor.data.size()
}

/// The first node of each layer, and then that of the head. Empty if no node is named for a layer.
fn layers(graph: &Graph) -> Vec<usize> {
    let (mut starts, mut newest, mut head) = (Vec::new(), None, None);
    for (index, layer) in graph.nodes.iter().map(|node| node.layer()).enumerate() {
        if layer > newest {
            newest = layer;
            starts.push(index);
        }
        head = layer.map(|_| index + 1).or(head);
    }
    starts.into_iter().chain(head).collect()
}
