//! Copies, reads and writes whole pages and slots. The queue keeps that in order with the steps.

use blueshift_graph::{BackendError, Place};

use super::{Entry, State, Unit};
use crate::{Gpu, Result};

impl State {
    /// The buffers that have a share of a place, in the order of its values, each with the offset of that share.
    fn shares(&self, place: Place) -> impl Iterator<Item = (&Entry, u64)> {
        let (unit, number) = Unit::of(place);
        let entries = self.entries.iter().filter(move |entry| entry.unit == unit);
        entries.map(move |entry| (entry, u64::from(number) * entry.unit_bytes()))
    }
}

impl Gpu {
    fn reach(&mut self, place: Place) -> Result<()> {
        let (wanted, number) = Unit::of(place);
        let verdict = self.make_room(&|unit| if unit == wanted { u64::from(number) + 1 } else { 0 })?;
        self.verdicts.push(verdict);
        Ok(())
    }

    pub(crate) fn duplicate(&mut self, kind: usize, from: u32, to: u32) -> Result<()> {
        self.reach(Place::Page { kind, number: from.max(to) })?;
        self.queue(|Self { state, .. }, device| {
            let mut commands = device.raw.create_command_encoder(&Default::default());
            for (entry, offset) in state.shares(Place::Page { kind, number: from }) {
                let bytes = entry.unit_bytes();
                commands.copy_buffer_to_buffer(&entry.buffer, offset, &state.transit, 0, bytes);
                commands.copy_buffer_to_buffer(&state.transit, 0, &entry.buffer, u64::from(to) * bytes, bytes);
            }
            device.queue.submit([commands.finish()]);
        })
    }

    pub(crate) async fn read_place(&mut self, place: Place) -> Result<Vec<f32>> {
        self.reach(place)?;
        let shares = self.state.shares(place).map(|(entry, offset)| (entry.buffer.clone(), offset, entry.unit_bytes()));
        let bytes = self.fetch(&shares.collect::<Vec<_>>()).await?;
        let (mut rest, mut values) = (bytemuck::cast_slice(&bytes), Vec::new());
        for (entry, _) in self.state.shares(place) {
            entry.order.decode(rest.split_off(..entry.order.bytes()).expect("each share was read"), &mut values);
        }
        Ok(values)
    }

    pub(crate) fn write_place(&mut self, place: Place, mut values: &[f32]) -> Result<()> {
        let len: usize = self.state.shares(place).map(|(entry, _)| entry.order.len()).sum();
        if values.len() != len {
            return Err(BackendError::Device(format!("this state has {len} values, not {}", values.len())));
        }
        self.reach(place)?;
        self.queue(|Self { state, .. }, device| {
            for (entry, offset) in state.shares(place) {
                let share = values.split_off(..entry.order.len()).expect("the length was checked");
                device.queue.write_buffer(&entry.buffer, offset, &entry.order.encode(share));
            }
            // Staging memory is held until a submission.
            device.queue.submit([]);
        })
    }
}
