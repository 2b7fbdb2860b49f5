//! What a language model does with the vectors of a picture.

use super::{Config, Family, Layer};

/// The settings of a language model that takes pictures. Its [`Tower`](crate::Tower) comes apart from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sight {
    /// How many pairs of M-RoPE turn with time, with height and with width. They take turns for as long as each lasts.
    pub sections: [usize; 3],
    /// How many of the first layers have further vectors of the tower added to their result (DeepStack).
    pub deep_layers: usize,
}

impl Config {
    /// Sets [`sight`](Self::sight), if the family has it. As in transformers, time gets what the stated sections leave.
    pub(crate) fn seeing(self, sections: Option<Vec<usize>>, deep_layers: usize) -> Self {
        let usual = match self.family {
            Family::Qwen35 | Family::Qwen35Moe => [11, 11, 10],
            Family::Qwen3Vl | Family::Qwen3VlMoe => [24, 20, 20],
            _ => return self,
        };
        let [_, height, width] = sections.as_deref().and_then(<[_]>::first_chunk).copied().unwrap_or(usual);
        let pairs = self.layers.iter().find_map(|layer| match layer {
            Layer::Attention { rope: Some(rope), .. } => Some(rope.dims / 2),
            _ => None,
        });
        let pairs = pairs.unwrap_or(0);
        let (height, width) = (height.min((pairs + 1) / 3), width.min(pairs / 3));
        let deep_layers = deep_layers.min(self.layers.len());
        Self { sight: Some(Sight { sections: [pairs - height - width, height, width], deep_layers }), ..self }
    }
}
