//! Runs a step that some of its requests want to look into.

use std::collections::{BTreeMap, BTreeSet};

use blueshift_graph::{Backend, BackendError, Launch, Outcome, Output, Rows, Step, Watch};

use super::Engine;
use crate::{
    schedule::{Fault, Interest},
    watch::{Stored, Watched},
};

type Result<T> = std::result::Result<T, BackendError>;

impl Engine {
    /// `interests` has an entry for each sequence. Those that are guarded get their faults.
    pub(super) async fn watch(
        &self,
        backend: &mut dyn Backend,
        step: &Step,
        interests: &mut [Interest],
    ) -> Result<Vec<Outcome>> {
        let (anatomy, watchers) = (&self.anatomy, Vec::from_iter(interests.iter().map(|own| own.watcher.clone())));
        let watchers = || watchers.iter().enumerate().filter_map(|(sequence, own)| Some((sequence, own.as_ref()?)));
        let needs = BTreeSet::from_iter(watchers().flat_map(|(sequence, own)| own.needs(anatomy, step, sequence)));
        let mut stored = Stored::new();

        // What follows the last attention is computed only for outputs, and more of them would take other kernels. So other
        // rows get steps of their own. A step that draws nothing can be repeated without changing any state.
        let is_missed = |&&(node, row): &&(usize, usize)| {
            anatomy.nodes[node].rows == Rows::Outputs && step.outputs.iter().all(|output| output.row != row)
        };
        let missed = BTreeSet::from_iter(needs.iter().filter(is_missed).copied());
        let logits = missed.last().is_some_and(|&(node, _)| node >= anatomy.head);
        let rows = Vec::from_iter(BTreeSet::from_iter(missed.iter().map(|&(_, row)| row)));
        for rows in rows.chunks(backend.limits().outputs) {
            let outputs = rows.iter().map(|&row| Output { row, logits, hidden: false, sample: None }).collect();
            let again = Step { outputs, is_profiled: false, ..step.clone() };
            self.read(backend, &again, &missed, &mut stored, &mut []).await?;
        }

        let began = (self.now)();
        let (outcomes, launches) = self.read(backend, step, &needs, &mut stored, interests).await?;
        let (stored, launches, times) = (&stored, &launches, [began, (self.now)()]);
        for (sequence, watcher) in watchers() {
            watcher.take_in(&Watched { anatomy, step, sequence, stored, outcomes: &outcomes, launches, times }).await?;
        }
        Ok(outcomes)
    }

    /// Runs a step, and keeps what it has of some rows of some nodes.
    async fn read(
        &self,
        backend: &mut dyn Backend,
        step: &Step,
        needs: &BTreeSet<(usize, usize)>,
        stored: &mut Stored,
        interests: &mut [Interest],
    ) -> Result<(Vec<Outcome>, Vec<Launch>)> {
        let anatomy = &self.anatomy;
        // Some logits may be NaN in a sound step, and a draw passes over them.
        let guarded = if interests.iter().any(|own| own.is_guarded) { 0..anatomy.head } else { 0..0 };
        let nodes = needs.iter().map(|&(node, _)| node).chain(guarded.clone());
        let nodes: BTreeMap<_, _> = nodes.map(|node| (node, anatomy.len(node, step))).collect();
        let mut see = |node: usize, values: &mut [f32]| {
            let facts = &anatomy.nodes[node];
            for (at, values) in values.chunks(facts.width).enumerate() {
                let row = if facts.rows == Rows::All { at } else { step.outputs[at].row };
                if needs.contains(&(node, row)) {
                    stored.insert((node, row), values.to_vec());
                }
                if let Some(own) =
                    interests.get_mut(step.sequences.partition_point(|sequence| sequence.rows.end <= row))
                    && own.fault.is_none()
                    && guarded.contains(&node)
                    && !values.iter().all(|value| value.is_finite())
                {
                    own.fault = Some(Fault {
                        op: facts.name.clone(),
                        layer: facts.layer,
                        position: step.rows[row].index as usize,
                    });
                }
            }
            false
        };
        let mut watch = Watch { nodes, see: Some(&mut see), clock: Some(self.now), launches: Vec::new() };
        Ok((backend.watch(step, &mut watch).await?, watch.launches))
    }
}
