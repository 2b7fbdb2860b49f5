//! A back end for a model that does not fit its device: it hands each step from part to part. It also takes a CPU
//! through a step node by node, where nothing else could cancel that step.

mod experts;
mod queue;
mod seats;
mod shares;

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    ops::Range,
};

use experts::Experts;
use queue::Job;
use shares::Shares;

use crate::{BackendError, CELLS, Division, Meter, Outcome, Part, Pause, Rows, Step, Token, Watch};

type Result<T> = std::result::Result<T, BackendError>;

/// Runs a [`Division`].
pub struct Relay {
    device: Box<dyn Part>,
    host: Option<Box<dyn Part>>,
    /// For the device and for the host.
    pauses: [Option<Pause>; 2],
    /// The device's.
    nodes: Range<usize>,
    /// The rows and the width of every node.
    shapes: Vec<(Rows, usize)>,
    /// The nodes whose results go to the device, and those that come back.
    crossings: [BTreeSet<usize>; 2],
    banks: Vec<Experts>,
    /// The part that draws may not be the one that embeds, so the host keeps the ids.
    cells: Vec<u32>,
    shares: Shares,
    /// What is still to do. It starts with a step.
    queue: VecDeque<Job>,
    /// The failure of a chore that had to wait. The next step or read may depend on that chore, and fails in its place.
    fault: Option<BackendError>,
    done: HashMap<u64, Result<Vec<Outcome>>>,
    submitted: u64,
}

impl Relay {
    /// Each part has loaded its graph of the division. `meter` counts hits, misses and evictions.
    pub fn new(division: Division, device: Box<dyn Part>, host: Option<Box<dyn Part>>, meter: &Meter) -> Self {
        let shares = Shares::new(&division);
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
            pauses: [None; 2],
            shapes: graph.nodes.iter().map(|node| (node.rows, node.width)).collect(),
            crossings: [read_by(nodes.clone(), 0..nodes.start), read_by(nodes.end..graph.nodes.len(), nodes.clone())],
            nodes,
            banks: banks.collect(),
            cells: vec![u32::MAX; CELLS],
            shares,
            queue: VecDeque::new(),
            fault: None,
            done: HashMap::new(),
            submitted: 0,
        }
    }

    /// Has either part pause between its nodes.
    pub fn pausing(self, device: Option<Pause>, host: Option<Pause>) -> Self {
        Self { pauses: [device, host], ..self }
    }

    fn parts(&mut self) -> impl Iterator<Item = &mut Box<dyn Part>> {
        self.host.iter_mut().chain([&mut self.device])
    }

    fn begin(&mut self, step: &Step) -> Result<()> {
        self.parts().try_for_each(|part| part.begin(step))
    }

    async fn run(&mut self, step: &Step, watch: &mut Watch<'_>) -> Result<Vec<Outcome>> {
        step.heed()?;
        self.begin(step)?;
        let [on_device, on_host] = self.pauses;
        let Self { device, host, nodes, shapes, crossings: [inward, outward], banks, .. } = self;
        let len = |node: usize| step.count(shapes[node].0) * shapes[node].1;
        let carry = async |nodes: &BTreeSet<usize>, from: &mut dyn Part, to: &mut dyn Part| {
            for &node in nodes.iter().filter(|&&node| len(node) > 0) {
                to.write(node, &from.read(node, len(node)).await?)?;
            }
            step.heed()
        };
        if let Some(host) = host {
            watch.run(&mut **host, step, 0..nodes.start, on_host).await?;
            carry(inward, &mut **host, &mut **device).await?;
        }

        let mut next = nodes.start;
        for banks in banks.chunk_by_mut(|a, b| a.bank.picks == b.bank.picks) {
            let routes = banks[0].bank.picks;
            if len(routes.node) == 0 {
                continue;
            }
            watch.run(&mut **device, step, next..banks[0].bank.node, on_device).await?;
            next = banks[0].bank.node;
            let rows = device.read(routes.node, len(routes.node)).await?;
            let picks = rows.chunks(shapes[routes.node].1).flat_map(|row| &row[routes.start..][..routes.width]);
            let picks: Vec<_> = picks.map(|&expert| expert as usize).collect();
            let wanted = Vec::from_iter(BTreeSet::from_iter(picks.iter().copied()));
            banks.iter().for_each(|experts| experts.announce(&wanted));
            for experts in banks {
                watch.run(&mut **device, step, next..experts.bank.node, None).await?;
                let began = watch.now();
                experts.multiply(&mut **device, step, &picks, &wanted).await?;
                watch.after(&mut **device, step, experts.bank.node, began).await?;
                next = experts.bank.node + 1;
            }
        }
        watch.run(&mut **device, step, next..nodes.end, on_device).await?;

        let Some(host) = host.as_mut().filter(|_| nodes.end < shapes.len()) else {
            return watch.conclude(&mut **device, step).await;
        };
        if step.is_profiled {
            watch.account(&mut **device, watch.now()).await?;
        }
        carry(outward, &mut **device, &mut **host).await?;
        if outward.iter().all(|&node| len(node) == 0) {
            // Or all of a long prompt would queue up on the device, beyond the reach of a cancellation.
            device.read(nodes.end - 1, 0).await?;
        }
        watch.run(&mut **host, step, nodes.end..shapes.len(), on_host).await?;
        watch.conclude(&mut **host, step).await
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
