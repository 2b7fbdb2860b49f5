//! The relay as a back end.
//!
//! The host must see a step halfway, and a browser cannot wait within `submit`. So steps queue up, with whatever must
//! keep its turn among them, and run when a result is awaited. A step whose future is dropped runs again from its start,
//! which changes no state.

use blueshift_formats::Pending;

use super::{Relay, Result};
use crate::{Adapter, Backend, BackendError, Limits, Outcome, Place, Step, Ticket, Watch};

pub enum Job {
    /// With its ticket.
    Step(u64, Step),
    Chore(Chore),
}

/// What takes no waiting.
pub enum Chore {
    Copy { kind: usize, from: u32, to: u32 },
    Write(Place, Vec<f32>),
    Unload(u32),
}

impl Relay {
    fn perform(&mut self, chore: &Chore) -> Result<()> {
        match *chore {
            Chore::Copy { kind, from, to } => self.parts().try_for_each(|part| part.copy_page(kind, from, to)),
            Chore::Unload(number) => {
                self.parts().for_each(|part| part.unload_adapter(number));
                Ok(())
            }
            Chore::Write(place, ref values) => {
                let own = self.shares.values(place);
                let Some(host) = &mut self.host else { return self.device.write_state(place, values) };
                let too_few = || BackendError::Device(format!("this state has more than {} values", values.len()));
                self.device.write_state(place, values.get(own.clone()).ok_or_else(too_few)?)?;
                host.write_state(place, &[&values[..own.start], &values[own.end..]].concat())
            }
        }
    }

    fn in_turn(&mut self, chore: Chore) -> Result<()> {
        if self.queue.is_empty() {
            return self.perform(&chore);
        }
        self.queue.push_back(Job::Chore(chore));
        Ok(())
    }

    /// Runs the first step in the queue, and the chores up to the next.
    async fn advance(&mut self) {
        let Some(Job::Step(ticket, step)) = self.queue.front() else { unreachable!("chores wait only for steps") };
        let (ticket, step) = (*ticket, self.with_ids(step));
        let outcomes = self.complete(&step, &mut Watch::default()).await;
        self.queue.pop_front();
        self.done.insert(ticket, outcomes);
        while let Some(Job::Chore(chore)) = self.queue.pop_front_if(|job| matches!(job, Job::Chore(_))) {
            self.fault = self.perform(&chore).err().or(self.fault.take());
        }
    }

    /// Runs a step whose tokens are ids, and keeps what it draws.
    async fn complete(&mut self, step: &Step, watch: &mut Watch<'_>) -> Result<Vec<Outcome>> {
        self.fault.take().map_or(Ok(()), Err)?;
        let outcomes = self.run(step, watch).await?;
        for (output, outcome) in step.outputs.iter().zip(&outcomes) {
            if let Some(sample) = &output.sample {
                self.cells[sample.cell as usize] = outcome.token.unwrap_or(u32::MAX);
            }
        }
        Ok(outcomes)
    }

    async fn catch_up(&mut self) {
        while !self.queue.is_empty() {
            self.advance().await;
        }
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
        self.queue.push_back(Job::Step(self.submitted, step.clone()));
        Ok(Ticket(self.submitted))
    }

    fn finish(&mut self, Ticket(wanted): Ticket) -> Pending<'_, Result<Vec<Outcome>>> {
        Box::pin(async move {
            loop {
                if let Some(outcomes) = self.done.remove(&wanted) {
                    return outcomes;
                }
                self.advance().await;
            }
        })
    }

    fn watch<'a>(&'a mut self, step: &'a Step, watch: &'a mut Watch<'_>) -> Pending<'a, Result<Vec<Outcome>>> {
        Box::pin(async move {
            self.catch_up().await;
            let numbers = self.shares.numbers.clone();
            let nodes = watch.nodes.iter().map(|(&node, &len)| (numbers.divided(node), len)).collect();
            let mut see =
                |node, values: &mut _| watch.see.as_mut().is_some_and(|see| see(numbers.undivided(node), values));
            let mut own = Watch { nodes, see: Some(&mut see), clock: watch.clock, launches: Vec::new() };
            let outcomes = self.complete(&self.with_ids(step), &mut own).await;
            own.launches.iter_mut().for_each(|launch| launch.node = numbers.undivided(launch.node));
            watch.launches.append(&mut own.launches);
            outcomes
        })
    }

    fn copy_page(&mut self, kind: usize, from: u32, to: u32) -> Result<()> {
        self.in_turn(Chore::Copy { kind, from, to })
    }

    fn read_state(&mut self, place: Place) -> Pending<'_, Result<Vec<f32>>> {
        Box::pin(async move {
            self.catch_up().await;
            self.fault.take().map_or(Ok(()), Err)?;
            let own = self.device.read_state(place).await?;
            let Some(host) = &mut self.host else { return Ok(own) };
            let others = host.read_state(place).await?;
            let (before, after) = others.split_at(self.shares.values(place).start);
            Ok([before, &own, after].concat())
        })
    }

    fn write_state(&mut self, place: Place, values: &[f32]) -> Result<()> {
        self.in_turn(Chore::Write(place, values.to_vec()))
    }

    fn forget(&mut self) -> Result<()> {
        self.fault = None;
        self.parts().try_for_each(|part| part.forget())
    }

    fn load_adapter<'a>(&'a mut self, number: u32, adapter: &'a Adapter) -> Pending<'a, Result<()>> {
        Box::pin(async move {
            // The last adapter of this number may still be waiting for its steps.
            self.catch_up().await;
            let adapter = self.shares.renumbered(adapter);
            self.device.load_adapter(number, &adapter).await?;
            let Some(host) = &mut self.host else { return Ok(()) };
            host.load_adapter(number, &adapter).await.inspect_err(|_| self.device.unload_adapter(number))
        })
    }

    fn unload_adapter(&mut self, number: u32) {
        self.in_turn(Chore::Unload(number)).expect("unloading does not fail");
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
