//! A back end for a model that does not fit its device: it hands each step from part to part.
//!
//! The host must see a step halfway, and a browser cannot wait within `submit`. So steps queue up, and run when one is
//! finished. A step that is interrupted runs again from its start, which changes no state.

mod experts;
mod seats;

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    ops::Range,
};

use blueshift_formats::Pending;
use experts::Experts;

use crate::{Backend, BackendError, CELLS, Division, Limits, Meter, Outcome, Rows, Segment, Step, Ticket, Token};

type Result<T> = std::result::Result<T, BackendError>;

/// A back end that can also run a step a few nodes at a time.
pub trait Part: Backend {
    /// Makes room for a step, and makes it the one that the other calls are about.
    fn begin(&mut self, step: &Step) -> Result<()>;

    /// Starts some nodes.
    fn run(&mut self, step: &Step, nodes: Range<usize>) -> Result<()>;

    /// The first `len` values of a node's result.
    fn read(&mut self, node: usize, len: usize) -> Pending<'_, Result<Vec<f32>>>;

    /// Supplies a node's result.
    fn write(&mut self, node: usize, values: &[f32]) -> Result<()>;

    /// Puts an expert in a seat of a node's bank. What has been started still sees the one before.
    fn fill<'a>(&'a mut self, node: usize, seat: usize, expert: &'a [Segment]) -> Pending<'a, Result<()>>;

    /// Draws from the logits, once the last node has been started.
    fn conclude<'a>(&'a mut self, step: &'a Step) -> Pending<'a, Result<Vec<Outcome>>>;
}

/// Runs a [`Division`].
pub struct Relay {
    device: Box<dyn Part>,
    host: Option<Box<dyn Part>>,
    /// The device's.
    nodes: Range<usize>,
    /// The rows and the width of every node.
    shapes: Vec<(Rows, usize)>,
    /// The nodes whose results go to the device, and those that come back.
    crossings: [BTreeSet<usize>; 2],
    banks: Vec<Experts>,
    /// The part that draws may not be the one that embeds, so the host keeps the ids.
    cells: Vec<u32>,
    /// Steps still to run, each with its ticket unless that was discarded.
    queue: VecDeque<(Option<u64>, Step)>,
    done: HashMap<u64, Result<Vec<Outcome>>>,
    submitted: u64,
}

impl Relay {
    /// Each part has loaded its graph of the division. `meter` counts hits, misses and evictions.
    pub fn new(division: Division, device: Box<dyn Part>, host: Option<Box<dyn Part>>, meter: &Meter) -> Self {
        let Division { device: graph, nodes, banks, .. } = division;
        let read_by = |readers: Range<usize>, among: Range<usize>| {
            let inputs = graph.nodes[readers].iter().flat_map(|node| node.op.inputs());
            inputs.map(|input| input.node).filter(|node| among.contains(node)).collect()
        };
        let mut routers = BTreeSet::new();
        let banks = banks.into_iter().map(|bank| {
            let meter = if routers.insert(bank.picks.node) { meter.clone() } else { Meter::default() };
            let layer = graph.nodes[bank.node].layer();
            Experts::new(bank, layer, meter)
        });
        Self {
            device,
            host,
            shapes: graph.nodes.iter().map(|node| (node.rows, node.width)).collect(),
            crossings: [read_by(nodes.clone(), 0..nodes.start), read_by(nodes.end..graph.nodes.len(), nodes.clone())],
            nodes,
            banks: banks.collect(),
            cells: vec![u32::MAX; CELLS],
            queue: VecDeque::new(),
            done: HashMap::new(),
            submitted: 0,
        }
    }

    fn begin(&mut self, step: &Step) -> Result<()> {
        self.host.iter_mut().chain([&mut self.device]).try_for_each(|part| part.begin(step))
    }

    async fn run(&mut self, step: &Step) -> Result<Vec<Outcome>> {
        let step = &self.with_ids(step);
        self.begin(step)?;
        let Self { device, host, nodes, shapes, crossings: [inward, outward], banks, .. } = self;
        let len = |node: usize| step.count(shapes[node].0) * shapes[node].1;
        let carry = async |nodes: &BTreeSet<usize>, from: &mut dyn Part, to: &mut dyn Part| {
            for &node in nodes.iter().filter(|&&node| len(node) > 0) {
                to.write(node, &from.read(node, len(node)).await?)?;
            }
            Ok::<_, BackendError>(())
        };
        if let Some(host) = host {
            host.run(step, 0..nodes.start)?;
            carry(inward, &mut **host, &mut **device).await?;
        }

        let mut next = nodes.start;
        for banks in banks.chunk_by_mut(|a, b| a.bank.picks == b.bank.picks) {
            let routes = banks[0].bank.picks;
            if len(routes.node) == 0 {
                continue;
            }
            device.run(step, next..banks[0].bank.node)?;
            next = banks[0].bank.node;
            let rows = device.read(routes.node, len(routes.node)).await?;
            let picks = rows.chunks(shapes[routes.node].1).flat_map(|row| &row[routes.start..][..routes.width]);
            let picks: Vec<_> = picks.map(|&expert| expert as usize).collect();
            let wanted = Vec::from_iter(BTreeSet::from_iter(picks.iter().copied()));
            banks.iter().for_each(|experts| experts.announce(&wanted));
            for experts in banks {
                device.run(step, next..experts.bank.node)?;
                experts.multiply(&mut **device, step, &picks, &wanted).await?;
                next = experts.bank.node + 1;
            }
        }
        device.run(step, next..nodes.end)?;

        let Some(host) = host.as_mut().filter(|_| nodes.end < shapes.len()) else { return device.conclude(step).await };
        carry(outward, &mut **device, &mut **host).await?;
        if outward.iter().all(|&node| len(node) == 0) {
            // Or all of a long prompt would queue up on the device, beyond the reach of a cancellation.
            device.read(nodes.end - 1, 0).await?;
        }
        host.run(step, nodes.end..shapes.len())?;
        host.conclude(step).await
    }

    fn with_ids(&self, step: &Step) -> Step {
        let mut step = step.clone();
        let samples = step.outputs.iter_mut().filter_map(|output| output.sample.as_mut());
        let penalized = samples.flat_map(|sample| sample.recent.iter_mut().chain(&mut sample.generated));
        for token in step.rows.iter_mut().map(|row| &mut row.token).chain(penalized) {
            // After a draw that found no finite logit, the cell stays as the part that drew has it.
            if let Token::Cell(cell) = *token
                && self.cells[cell as usize] != u32::MAX
            {
                *token = Token::Id(self.cells[cell as usize]);
            }
        }
        step
    }
}

impl Backend for Relay {
    fn limits(&self) -> Limits {
        let device = self.device.limits();
        let host = self.host.as_ref().map_or(device, |host| host.limits());
        Limits {
            rows: device.rows.min(host.rows),
            outputs: device.outputs.min(host.outputs),
            pages: device.pages.min(host.pages),
            steps_in_flight: 1,
        }
    }

    fn submit(&mut self, step: &Step) -> Result<Ticket> {
        self.begin(step)?;
        self.submitted += 1;
        self.queue.push_back((Some(self.submitted), step.clone()));
        Ok(Ticket(self.submitted))
    }

    fn finish(&mut self, Ticket(wanted): Ticket) -> Pending<'_, Result<Vec<Outcome>>> {
        Box::pin(async move {
            loop {
                if let Some(outcomes) = self.done.remove(&wanted) {
                    return outcomes;
                }
                let (ticket, step) = self.queue.front().expect("a ticket of ours").clone();
                let outcomes = self.run(&step).await;
                self.queue.pop_front();
                for (output, outcome) in step.outputs.iter().zip(outcomes.iter().flatten()) {
                    if let Some(sample) = &output.sample {
                        self.cells[sample.cell as usize] = outcome.token.unwrap_or(u32::MAX);
                    }
                }
                self.done.extend(ticket.map(|ticket| (ticket, outcomes)));
            }
        })
    }

    fn discard(&mut self, Ticket(unwanted): Ticket) {
        self.done.remove(&unwanted);
        self.queue.iter_mut().for_each(|(ticket, _)| _ = ticket.take_if(|ticket| *ticket == unwanted));
    }

    fn keep_experts<'a>(&'a mut self, layer: usize, experts: &'a [usize], pin: bool) -> Pending<'a, Result<()>> {
        Box::pin(async move {
            for bank in self.banks.iter_mut().filter(|bank| bank.layer == Some(layer)) {
                bank.keep(&mut *self.device, experts, pin).await?;
            }
            Ok(())
        })
    }
}
