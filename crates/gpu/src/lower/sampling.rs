//! The dispatches that draw a token from each output's logits.

use minijinja::context;

use super::{Lowering, THREADS};
use crate::{Result, kernel::Kernel};

/// The most stripes that the logits are cut into. A list of them must fit the smallest shared memory.
const STRIPES: usize = 2048;

impl Lowering<'_> {
    /// Gives the buffer that receives the tokens.
    pub(super) fn sampling(&mut self, logits: &wgpu::Buffer) -> Result<wgpu::Buffer> {
        self.node = self.graph.nodes.len();
        let vocab = self.graph.vocab();
        let stripes = vocab.div_ceil(16).min(STRIPES);
        let depth = vocab.div_ceil(stripes);
        let words = |each: usize| self.device.storage("sampling", 4 * (self.max_outputs * each) as u64);
        let (seen, peaks, drawn) = (words(vocab)?, words(stripes)?, words(1)?);
        let kernel = |template| Kernel::new(template).with(context! { vocab, stripes, depth, threads => THREADS });

        let adjust = kernel("adjust").reads("cells", "u32", &self.cells).writes("seen", "atomic<u32>", &seen);
        self.push(adjust.writes("logits", "u32", logits), |step| [step.adjusts.into(), step.outputs, 1]);

        let mask = kernel("mask").writes("logits", "u32", logits);
        self.push(mask, move |step| [vocab.div_ceil(THREADS), step.outputs, step.masks.into()]);

        let across = stripes.div_ceil(THREADS);
        let find_peaks = kernel("peaks").reads("logits", "u32", logits).writes("peaks", "u32", &peaks);
        self.push(find_peaks, move |step| [across, step.outputs, step.draws.into()]);

        let draw = kernel("draw").reads("logits", "u32", logits).reads("peaks", "u32", &peaks);
        let draw = draw.writes("cells", "u32", &self.cells).writes("drawn", "u32", &drawn);
        self.push(draw, |step| [step.draws.into(), step.outputs, 1]);
        Ok(drawn)
    }
}
