//! Runs a tower on one picture: cuts it into patches, and takes those through the blocks and then the mergers.

use std::sync::{Arc, atomic::AtomicBool};

use blueshift_formats::{Processor, TowerConfig};
use blueshift_graph::{BackendError, Encoder, Row, Token};

use super::Blueprint;
use crate::picture::Fitted;

/// A tower on its device.
pub struct Encoders {
    pub blocks: Encoder,
    pub mergers: Encoder,
    /// [`Blueprint::positions`], decoded.
    pub positions: Vec<f32>,
}

impl Encoders {
    /// The vectors of a picture's tokens, `[tokens, streams, out]`. One step of the blocks must hold all its patches.
    pub async fn encode(
        &mut self,
        blueprint: &Blueprint,
        picture: &Fitted,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Vec<f32>, BackendError> {
        let &TowerConfig { hidden, patch_side, merge_side, .. } = &blueprint.config;
        let (grid, per_token) = (picture.size.map(|pixels| pixels / patch_side), merge_side * merge_side);
        let (mut rows, mut pixels, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..grid[0] * grid[1] {
            let (token, within, across) = (index / per_token, index % per_token, grid[0] / merge_side);
            let x = token % across * merge_side + within % merge_side;
            let y = token / across * merge_side + within / merge_side;
            rows.push(Row { position: [0, y as u32, x as u32], ..blank(index) });
            add_patch(&mut pixels, picture, [x, y], patch_side, &blueprint.processor);
            add_place(&mut places, &self.positions, blueprint, [x, y], grid);
        }
        let patches = self.blocks.encode(&[rows], &[&pixels, &places], interrupt).await?;
        drop((pixels, places));

        let (width, mut vectors) = (self.blocks.width(), Vec::new());
        for patches in patches.chunks(width * per_token * self.mergers.limits().rows.min(Self::MERGED_AT_ONCE)) {
            let mut streams = vec![Vec::new(); width / hidden];
            for patch in patches.chunks(width) {
                streams.iter_mut().zip(patch.chunks(hidden)).for_each(|(stream, own)| stream.extend_from_slice(own));
            }
            let rows = (0..patches.len() / width / per_token).map(blank).collect();
            let inputs: Vec<_> = streams.iter().map(Vec::as_slice).collect();
            vectors.extend(self.mergers.encode(&[rows], &inputs, interrupt).await?);
        }
        Ok(vectors)
    }

    /// Tokens in a step of the mergers, where they do not meet.
    pub const MERGED_AT_ONCE: usize = 256;
}

/// A row whose token nothing reads.
fn blank(index: usize) -> Row {
    Row::new(Token::Id(0), index as u32)
}

/// Appends the normalised pixels of a patch, `[3, side, side]`.
fn add_patch(out: &mut Vec<f32>, picture: &Fitted, [x, y]: [usize; 2], side: usize, processor: &Processor) {
    for channel in 0..3 {
        let (mean, deviation) = (processor.mean[channel], processor.deviation[channel]);
        for line in picture.rgb.chunks(3 * picture.size[0]).skip(y * side).take(side) {
            let pixels = line[3 * x * side..][..3 * side].chunks(3);
            out.extend(pixels.map(|pixel| (f32::from(pixel[channel]) - mean) / deviation));
        }
    }
}

/// Appends the vector of a patch's place. The learned grid is stretched from corner to corner, and read between its points.
fn add_place(out: &mut Vec<f32>, table: &[f32], blueprint: &Blueprint, patch: [usize; 2], grid: [usize; 2]) {
    let (hidden, side) = (blueprint.config.hidden, blueprint.positions.1);
    let [across, down] = [0, 1].map(|axis| {
        let exact = (patch[axis] * (side - 1)) as f32 / (grid[axis] - 1).max(1) as f32;
        [(exact as usize, 1.0 - exact.fract()), ((exact as usize + 1).min(side - 1), exact.fract())]
    });
    let start = out.len();
    out.resize(start + hidden, 0.0);
    for (y, upright) in down {
        for (x, sideways) in across {
            let learned = &table[(y * side + x) * hidden..];
            out[start..].iter_mut().zip(learned).for_each(|(sum, value)| *sum += upright * sideways * value);
        }
    }
}
