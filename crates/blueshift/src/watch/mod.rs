//! Looking into a reply while it is made: probes, traces and the profile.

mod anatomy;
mod derive;
mod dump;
mod probe;
mod profile;
mod trace;

use std::{
    collections::BTreeMap,
    io, mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

pub use anatomy::Anatomy;
use blueshift_graph::{Launch, Origin, Outcome, Step};
use derive::Deriver;
pub use derive::{Stored, normalize};
use probe::Place;
pub use probe::{Probe, ProbeReading};
pub use profile::{KernelRun, Profile, ProfileLine};
pub use trace::Trace;

use crate::{Model, Options, Stage, TraceCategory, memory::Meters};

/// All that one request wants to see, and what it has seen.
pub struct Watcher {
    /// Each with its taps. Those of the trace come last.
    probes: Vec<(Probe, Vec<usize>)>,
    own_probes: usize,
    trace: Trace,
    is_profiled: bool,
    prompt_len: usize,
    meters: Meters,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// The tokens that have been looked at. One that is computed again is not reported again.
    len: usize,
    /// For each tap of scores, the keys so far.
    keys: BTreeMap<usize, Vec<Arc<[f32]>>>,
    readings: Vec<ProbeReading>,
    profile: Profile,
    began: Option<Duration>,
}

/// A step that has run, as one of its sequences has it.
pub struct Watched<'a> {
    pub anatomy: &'a Anatomy,
    pub step: &'a Step,
    pub sequence: usize,
    pub stored: &'a Stored,
    pub outcomes: &'a [Outcome],
    pub launches: &'a [Launch],
    /// Its start and its end, by the host's clock.
    pub times: [Duration; 2],
}

impl Watcher {
    /// One for a reply, if its options need one. `warn` is told of each probe that will read nothing.
    pub fn new(
        model: &Model,
        options: &Options,
        prompt_len: usize,
        is_adapted: bool,
        warn: &mut dyn FnMut(String),
    ) -> Option<Self> {
        if options.probes.is_empty() && options.trace.is_none() && options.profile != Some(true) {
            return None;
        }
        let trace = options.trace.clone().unwrap_or(Trace::new([]).max_decode_steps(0));
        let taps_of = |probe: Probe| {
            let taps = model.0.engine.anatomy.taps.iter().enumerate().filter(|(_, tap)| {
                let lacks_adapter = is_adapted && matches!(tap.source, Origin::Product(..));
                tap.stage == probe.stage.canonical() && probe.takes_layer(tap.layer) && !lacks_adapter
            });
            let taps = Vec::from_iter(taps.map(|(number, _)| number));
            (probe, taps)
        };
        let probes = Vec::from_iter(options.probes.iter().cloned().chain(trace.probes()).map(taps_of));
        for (Probe { stage, .. }, _) in probes[..options.probes.len()].iter().filter(|(_, taps)| taps.is_empty()) {
            let or = match stage {
                Stage::FfnGate | Stage::FfnUp => ", or it has an adapter, or it was loaded without keeping its files",
                _ => "",
            };
            warn(format!("the probe of {stage} reads nothing: the model lacks that stage in those layers{or}"));
        }
        let (info, plan) = (model.info(), model.plan());
        let line = format_args!(
            "{} from {}, {} layers, on {}: {plan}",
            info.family,
            info.format,
            info.layers.len(),
            plan.device
        );
        trace.log(TraceCategory::Loader, 0, None, line);
        let (is_profiled, meters) = (options.profile == Some(true), model.0.meters.clone());
        Some(Self {
            probes,
            own_probes: options.probes.len(),
            trace,
            is_profiled,
            prompt_len,
            meters,
            seen: Mutex::default(),
        })
    }

    /// Whether it wants anything of a request that has so many tokens, and whether that includes its kernels.
    pub fn is_due(&self, len: usize) -> (bool, bool) {
        let step = len - self.prompt_len;
        let traces = step <= self.trace.max_decode_steps;
        let profiles = self.is_profiled && step <= Profile::DECODE_STEPS
            || traces && self.trace.shows(TraceCategory::Kernels, None);
        (traces || profiles || self.probes.iter().any(|(probe, _)| step <= probe.max_decode_steps), profiles)
    }

    /// The nodes that it needs of a step, each with a row.
    pub fn needs(&self, anatomy: &Anatomy, step: &Step, sequence: usize) -> Vec<(usize, usize)> {
        let mut needs = Vec::new();
        for (probe, taps) in &self.probes {
            let rows = self.rows(step, sequence, Some(probe));
            for source in taps.iter().map(|&tap| &anatomy.taps[tap].source) {
                let mut need = |source: &Origin, rows: &[usize]| {
                    needs.extend(source.values().iter().flat_map(|value| rows.iter().map(|&row| (value.node, row))));
                };
                need(source, &rows);
                if let Origin::Scores { q_and_k, .. } = source {
                    need(&q_and_k[1], &self.rows(step, sequence, None));
                }
            }
        }
        needs
    }

    /// Takes in a step for which it has been given what it [`needs`](Self::needs).
    pub async fn take_in(&self, watched: &Watched<'_>) -> io::Result<()> {
        let &Watched { anatomy, step, sequence, stored, .. } = watched;
        let (deriver, fresh) = (Deriver { step, sequence, stored }, self.rows(step, sequence, None));
        let (mut readings, mut keys) = (Vec::new(), self.seen().keys.clone());
        let end = step.rows[step.sequences[sequence].rows.end - 1].index as usize + 1;
        for (number, (probe, taps)) in self.probes.iter().enumerate() {
            let rows = self.rows(step, sequence, Some(probe));
            for &tap in taps {
                let (source, keys) = (&anatomy.taps[tap].source, keys.entry(tap).or_default());
                if let Origin::Scores { q_and_k, .. } = source
                    && keys.len() < end
                {
                    keys.extend(deriver.rows(&q_and_k[1], &fresh, &[]).await?.into_iter().map(Arc::from));
                }
                for (&row, values) in rows.iter().zip(if rows.is_empty() {
                    Vec::new()
                } else {
                    deriver.rows(source, &rows, keys).await?
                }) {
                    readings.push((tap, number, probe.read(anatomy.taps[tap].layer, self.place(step, row), values)));
                }
            }
        }
        readings.sort_by_key(|(tap, ..)| *tap);

        let seen = &mut *self.seen();
        (seen.len, seen.keys) = (seen.len.max(end), keys);
        for (_, number, reading) in readings {
            let ProbeReading { stage, step, layer, token, rms, peak, .. } = reading;
            if number < self.own_probes {
                if !self.probes[number].0.is_quiet {
                    tracing::info!(target: "blueshift::probe", "{reading}");
                }
                seen.readings.push(reading);
            } else {
                self.trace.log(
                    stage.category(),
                    step,
                    layer,
                    format_args!("{stage} token={token} rms={rms:.4} peak={peak:.4}"),
                );
            }
        }
        self.note(watched, seen);
        Ok(())
    }

    /// Profiles and traces all that is no stage.
    fn note(
        &self,
        &Watched { anatomy, step, sequence, outcomes, launches, times: [began, ended], .. }: &Watched,
        seen: &mut Seen,
    ) {
        let own = &step.sequences[sequence];
        let Place { step: pass, position, .. } = self.place(step, own.rows.end - 1);
        let log = |category, line: std::fmt::Arguments| self.trace.log(category, pass, None, line);
        let mut start = began.saturating_sub(*seen.began.get_or_insert(began));
        start = seen.profile.runs.last().map_or(start, |last| start.max(last.start + last.time));
        for of_node in launches.chunk_by(|a, b| a.node == b.node) {
            let (facts, longest) =
                (anatomy.nodes.get(of_node[0].node), of_node.iter().max_by_key(|launch| launch.time));
            let (op, layer) = facts.map_or(("sampling".into(), None), |facts| (facts.name.clone(), facts.layer));
            for launch @ &Launch { ref kernel, why, time, is_stamped, .. } in of_node {
                let colon = if why.is_empty() { "" } else { ": " };
                self.trace.log(
                    TraceCategory::Kernels,
                    pass,
                    layer,
                    format_args!("{op} {kernel} {time:.1?}{colon}{why}"),
                );
                if self.is_profiled && pass <= Profile::DECODE_STEPS {
                    let is_longest = longest.is_some_and(|longest| std::ptr::eq(longest, launch));
                    let bytes = facts.filter(|_| is_longest).map_or(0, |facts| facts.bytes(step));
                    let (op, kernel) = (op.clone(), kernel.clone());
                    seen.profile.runs.push(KernelRun { step: pass, op, layer, kernel, why, start, time, bytes });
                    seen.profile.has_timestamps |= is_stamped;
                }
                start += time;
            }
        }
        let pages: usize = own.pages.iter().map(|table| table.pages.len()).sum();
        log(TraceCategory::Kv, format_args!("tokens={} pages={pages}", position + 1));
        let drawn = step.outputs.iter().zip(outcomes).filter(|(output, _)| own.rows.contains(&output.row));
        drawn
            .filter_map(|(_, outcome)| outcome.token)
            .for_each(|id| log(TraceCategory::Sample, format_args!("id={id}")));
        let held = self.meters.report();
        log(TraceCategory::Buffers, format_args!("gpu_bytes={} cpu_bytes={}", held.gpu.total, held.cpu.total));
        log(TraceCategory::Perf, format_args!("rows={} {:.1?}", step.rows.len(), ended.saturating_sub(began)));
    }

    /// Those since the last call.
    pub fn readings(&self) -> Vec<ProbeReading> {
        mem::take(&mut self.seen().readings)
    }

    pub fn profile(&self) -> Option<Profile> {
        self.is_profiled.then(|| mem::take(&mut self.seen().profile))
    }

    /// The rows of a sequence that it has not seen: all, or those that a probe takes.
    fn rows(&self, step: &Step, sequence: usize, probe: Option<&Probe>) -> Vec<usize> {
        let (len, rows) = (self.seen().len, step.sequences[sequence].rows.clone());
        let is_wanted = |place: Place| place.position >= len && probe.is_none_or(|probe| probe.takes(place));
        rows.filter(|&row| is_wanted(self.place(step, row))).collect()
    }

    fn place(&self, step: &Step, row: usize) -> Place {
        Place::of(step.rows[row].index as usize, self.prompt_len)
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
