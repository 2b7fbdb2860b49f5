//! State that leaves a back end and comes back: read, written, copied and forgotten.

use blueshift_graph::{Backend, Graph, Place, Step};

use super::{
    Case, Suite, report,
    script::{self, Script},
};

/// How far a page's number moves when it is copied: beyond all that a plan uses.
const COPIED_BY: u32 = 9;

impl Suite<'_> {
    /// The back end and an oracle take turns at the steps and hand over all state, which must give what an oracle gives
    /// alone. The back end forgets everything before its turn, and works on copies of the pages.
    pub fn moved_state(&self) {
        // Each type of cache has pages of its own, and so no share leaves those out.
        let recurrent = self.share.take(self.convolution_cases().into_iter().chain(self.recurrence_cases()));
        let cases = self.paged_cases().into_iter().chain(recurrent);
        report(cases.filter_map(|case| self.taking_turns(&Case { every: 5, ..case })));
    }

    fn taking_turns(&self, case: &Case) -> Option<String> {
        let [mut subject, mut partner, mut alone] =
            [self.subject, self.oracle, self.oracle].map(|load| load(&case.graph));
        let (mut script, mut known, mut faults) = (Script::new(&case.graph, case.plan), Vec::new(), Vec::new());
        for step in script.poison() {
            script::logits(&mut *partner, &step, &[]);
        }
        for (turn, counts) in case.plan.iter().enumerate() {
            let step = script.step(counts);
            let (rows, written) = (case.rows(&step), places(&case.graph, &step));
            let actual = if turn % 2 == 0 {
                script::logits(&mut *partner, &step, &rows)
            } else {
                subject.forget().expect("the state is forgotten");
                for &place in &known {
                    subject.write_state(place, &read(&mut *partner, place)).expect("the state is written");
                    if let Place::Page { kind, number } = place {
                        subject.copy_page(kind, number, number + COPIED_BY).expect("the page is copied");
                    }
                }
                let mut moved = step.clone();
                let tables = moved.sequences.iter_mut().flat_map(|sequence| &mut sequence.pages);
                tables.flat_map(|table| &mut table.pages).for_each(|page| *page += COPIED_BY);
                let logits = script::logits(&mut *subject, &moved, &rows);
                for (&place, moved) in written.iter().zip(places(&case.graph, &moved)) {
                    let values = read(&mut *subject, moved);
                    partner.write_state(place, &values).expect("the state is written");
                    subject.write_state(place, &values).expect("the state is written");
                    if !unchanged(&read(&mut *subject, place), &values) {
                        faults.push(format!("{place:?} changes when it is written back after {counts:?}"));
                    }
                }
                logits
            };
            faults.extend(case.fault(&step, counts, &actual, &script::logits(&mut *alone, &step, &rows)));
            known.retain(|place| !written.contains(place));
            known.extend(written);
        }
        case.failure(&faults)
    }
}

/// The pages that a step names, and the slots that it writes.
fn places(graph: &Graph, step: &Step) -> Vec<Place> {
    let places = step.sequences.iter().flat_map(|sequence| {
        let tables = sequence.pages.iter().enumerate();
        let pages =
            tables.flat_map(|(kind, table)| table.pages.iter().map(move |&number| Place::Page { kind, number }));
        pages.chain((!graph.states.is_empty()).then_some(Place::Slot(sequence.slots.write)))
    });
    places.collect()
}

fn read(backend: &mut dyn Backend, place: Place) -> Vec<f32> {
    pollster::block_on(backend.read_state(place)).expect("the state is read")
}

/// Tokens that were never written may not be finite, and then come back as anything.
fn unchanged(after: &[f32], before: &[f32]) -> bool {
    after.len() == before.len()
        && after.iter().zip(before).all(|(after, before)| after == before || !before.is_finite())
}
