//! A product with experts of which only some have a seat at a time.
//!
//! It goes in rounds. Each seats as many of the wanted experts as there is room for, and multiplies their picks alone.
//! Decode takes one round, and prefill reads no expert twice.

use blueshift_formats::Advice;

use super::{Result, seats::Seats};
use crate::{CachedBank, Meter, Part, Step};

pub struct Experts {
    pub bank: CachedBank,
    pub layer: Option<usize>,
    seats: Seats,
    /// The banks of one router hold the same experts, so only the first has a meter that is read.
    meter: Meter,
}

impl Experts {
    pub fn new(bank: CachedBank, layer: Option<usize>, meter: Meter) -> Self {
        Self { seats: Seats::new(bank.seats), bank, layer, meter }
    }

    /// Lets the host fetch, in the background, those of these experts that will have to be read.
    pub fn announce(&self, experts: &[usize]) {
        let absent = experts.iter().filter(|&&expert| self.seats.find(expert).is_none());
        absent.flat_map(|&expert| &self.bank.experts[expert]).for_each(|s| s.tensor.data.advise(Advice::Soon));
    }

    /// `picks` has the expert of each pick, and `wanted` each of those once.
    pub async fn multiply(
        &mut self,
        part: &mut dyn Part,
        step: &Step,
        picks: &[usize],
        wanted: &[usize],
    ) -> Result<()> {
        let misses = wanted.iter().filter(|&&expert| self.seats.find(expert).is_none()).count();
        self.meter.lock().hits += (wanted.len() - misses) as u64;
        self.meter.lock().misses += misses as u64;
        let mut waiting = wanted.to_vec();
        while !waiting.is_empty() {
            step.heed()?;
            let seat_of = self.round(part, &mut waiting).await?;
            let seats: Vec<_> = picks.iter().map(|&expert| seat_of[expert] as f32).collect();
            part.write(self.bank.node - 1, &seats)?;
            part.run(step, self.bank.node..self.bank.node + 1)?;
        }
        Ok(())
    }

    /// Seats as many of these experts as there is room for, and perhaps pins them in place of those that were.
    pub async fn keep(&mut self, part: &mut dyn Part, experts: &[usize], pin: bool) -> Result<()> {
        if pin {
            self.seats.pin(experts);
        }
        self.announce(experts);
        self.round(part, &mut experts.to_vec()).await.map(drop)
    }

    /// Takes the experts that get a seat out of `waiting`. Gives each one's seat, and for all others the number of seats.
    async fn round(&mut self, part: &mut dyn Part, waiting: &mut Vec<usize>) -> Result<Vec<usize>> {
        let CachedBank { node, seats: none, ref experts, .. } = self.bank;
        let mut seat_of = vec![none; experts.len()];
        self.seats.begin_round();
        for &expert in &*waiting {
            if let Some(seat) = self.seats.find(expert) {
                self.seats.touch(seat);
                seat_of[expert] = seat;
            }
        }
        waiting.retain(|&expert| seat_of[expert] == none);
        for &expert in &*waiting {
            let Some((seat, evicted)) = self.seats.vacate() else { break };
            self.meter.lock().evictions += u64::from(evicted);
            part.fill(node, seat, &experts[expert]).await?;
            self.seats.seat(seat, expert);
            seat_of[expert] = seat;
        }
        waiting.retain(|&expert| seat_of[expert] == none);
        Ok(seat_of)
    }
}
