//! A tower before its weights are read: its graphs, and the size that it takes each picture in.

use blueshift_formats::{Processor, Sight, Tensor, Tower, TowerConfig};
use blueshift_graph::Graph;
use blueshift_models::{TowerGraphs, describe_tower};

use crate::{Error, ErrorKind, Picture, Result, picture::refusal};

/// The processor refuses a picture whose longer side is more than so many times the shorter.
const MOST_ASPECT: f64 = 200.0;

pub struct Blueprint {
    pub config: TowerConfig,
    pub processor: Processor,
    /// The token that holds a picture's place, if the tower's files say.
    pub token: Option<u32>,
    /// [`TowerGraphs::blocks`] and then [`TowerGraphs::mergers`], optimised.
    pub graphs: [Graph; 2],
    /// The learned vectors of a square grid of places, and its side.
    pub positions: (Tensor, usize),
}

impl Blueprint {
    /// For a language model with this `sight` and width. No picture is to have much more than `most_tokens`.
    pub fn new(tower: Tower, sight: Sight, hidden: usize, most_tokens: Option<usize>) -> Result<Self> {
        let (its, ours) = ((tower.config.out, tower.config.deep_blocks.len()), (hidden, sight.deep_layers));
        if its != ours {
            let message = format!(
                "the vision tower is another model's: its width and its DeepStack layers are {its:?}, and the model's \
                 are {ours:?}; give this model's own"
            );
            return Err(Error::new(ErrorKind::Model, message));
        }
        let TowerGraphs { blocks, mergers } = describe_tower(&tower).map_err(Error::build)?;
        let positions = tower.positions().map_err(Error::formats)?;
        let Tower { config, mut processor, token, .. } = tower;
        let area = (config.patch_side * config.merge_side).pow(2) as u64;
        let bound = most_tokens.map_or(u64::MAX, |tokens| area.saturating_mul(tokens as u64)).min(Picture::MAX_PIXELS);
        if bound < processor.most_pixels {
            // Enlarging rounds up, and so needs some room.
            (processor.least_pixels, processor.most_pixels) = (processor.least_pixels.min(bound / 4), bound);
        }
        Ok(Self { config, processor, token, graphs: [blocks, mergers].map(Graph::optimized), positions })
    }

    /// Pixels along the side of a token.
    pub fn token_side(&self) -> usize {
        self.config.patch_side * self.config.merge_side
    }

    pub fn weight_bytes(&self) -> u64 {
        self.graphs.iter().map(Graph::weight_bytes).sum()
    }

    /// The tokens across a picture and down it: the nearest to its own size that are within the bounds on the area.
    /// Each rounding is that of transformers' `smart_resize`.
    pub fn grid(&self, picture: &Picture) -> Result<[usize; 2]> {
        let size @ [width, height] = [picture.width(), picture.height()].map(f64::from);
        if width.max(height) / width.min(height) > MOST_ASPECT {
            let limit = format!("one side may be at most {MOST_ASPECT} times the other");
            return Err(refusal(format_args!("has {width} by {height} pixels, and {limit}; crop it")));
        }
        let (side, Processor { least_pixels, most_pixels, .. }) = (self.token_side() as f64, &self.processor);
        let nearest = size.map(|pixels| (pixels / side).round_ties_even());
        let grid = match nearest[0] * nearest[1] * side * side {
            area if area > *most_pixels as f64 => {
                let excess = (width * height / *most_pixels as f64).sqrt();
                size.map(|pixels| (pixels / excess / side).floor().max(1.0))
            }
            area if area < *least_pixels as f64 => {
                let lack = (*least_pixels as f64 / (width * height)).sqrt();
                size.map(|pixels| (pixels * lack / side).ceil())
            }
            _ => nearest,
        };
        Ok(grid.map(|tokens| tokens as usize))
    }
}
