//! Lines about a reply as it is made, through `tracing`.

use std::fmt;

use super::Probe;
use crate::{Stage, TraceCategory};

/// Logs what a reply does, as events of `tracing` with the target `blueshift::trace` and the level `TRACE`.
///
/// The category of some stages gives the size of each, for the last token of each pass.
#[derive(Clone, Debug)]
#[must_use]
pub struct Trace {
    categories: Vec<TraceCategory>,
    layers: Option<Vec<usize>>,
    pub(super) max_decode_steps: usize,
}

impl Trace {
    /// Logs these, in all layers and steps.
    pub fn new(categories: impl IntoIterator<Item = TraceCategory>) -> Self {
        Self { categories: categories.into_iter().collect(), layers: None, max_decode_steps: usize::MAX }
    }

    /// Only in these layers.
    pub fn layers(self, layers: impl IntoIterator<Item = usize>) -> Self {
        Self { layers: Some(layers.into_iter().collect()), ..self }
    }

    /// Only the prompt, and so many steps after it.
    pub fn max_decode_steps(self, steps: usize) -> Self {
        Self { max_decode_steps: steps, ..self }
    }

    pub(super) fn shows(&self, category: TraceCategory, layer: Option<usize>) -> bool {
        let takes_layer = self.layers.as_ref().zip(layer).is_none_or(|(layers, layer)| layers.contains(&layer));
        self.categories.contains(&category) && takes_layer
    }

    /// Those of its stages, but for the ones that take long to work out.
    pub(super) fn probes(&self) -> impl Iterator<Item = Probe> {
        let is_cheap = |stage: &Stage| !matches!(stage, Stage::AttnScores | Stage::FfnGate | Stage::FfnUp);
        let stages = Stage::ALL.iter().copied().filter(is_cheap).filter(|&stage| stage.canonical() == stage);
        stages.filter(|stage| self.shows(stage.category(), None)).map(|stage| {
            let probe = Probe::new(stage).tokens([-1]).dims([]).max_decode_steps(self.max_decode_steps);
            Probe { layers: self.layers.clone(), ..probe }
        })
    }

    pub(super) fn log(&self, category: TraceCategory, step: usize, layer: Option<usize>, line: fmt::Arguments) {
        if step <= self.max_decode_steps && self.shows(category, layer) {
            let layer = layer.map(|layer| format!(" layer={layer}")).unwrap_or_default();
            tracing::trace!(target: "blueshift::trace", "[{category}] step={step}{layer} {line}");
        }
    }
}
