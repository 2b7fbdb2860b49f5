//! The part of a model that turns pictures into vectors, the same whether a folder or an `mmproj` file holds it.

mod folder;
mod mmproj;

use std::{io, ops::Range};

use crate::{
    Activation, DType, Error, Result, Tensor,
    config::{positive, size},
    table::Tensors,
    view::{Recipe, put_f32, view},
};

/// The matrix that embeds a patch.
const PATCH_EMBEDDING: &str = "patch_embed.proj.weight";
/// A vector for each point of a square grid.
const POSITIONS: &str = "pos_embed.weight";

/// The vision tower of Qwen3-VL and Qwen 3.5. Opening one reads only headers.
#[derive(Clone, Debug)]
pub struct Tower {
    /// Its sizes.
    pub config: TowerConfig,
    /// How a picture is prepared for it.
    pub processor: Processor,
    /// The token that holds a picture's place in a prompt, if its files say.
    pub token: Option<u32>,
    tensors: Tensors,
}

/// The hyperparameters of a [`Tower`].
#[derive(Clone, Debug, PartialEq)]
pub struct TowerConfig {
    /// The number of blocks.
    pub blocks: usize,
    /// The width of a patch's vector.
    pub hidden: usize,
    /// The inner width of each MLP.
    pub intermediate: usize,
    /// Attention heads.
    pub heads: usize,
    /// The MLP's non-linearity.
    pub activation: Activation,
    /// The base of the rotation's frequencies.
    pub theta: f32,
    /// Pixels along the side of a patch.
    pub patch_side: usize,
    /// Patches along the side of a token.
    pub merge_side: usize,
    /// The width of the language model.
    pub out: usize,
    /// The blocks whose results also go to the language model (DeepStack), in the order of their mergers.
    pub deep_blocks: Vec<usize>,
}

/// The sizes and the values that a picture is brought to.
#[derive(Clone, Debug, PartialEq)]
pub struct Processor {
    /// A picture with a smaller area is enlarged.
    pub least_pixels: u64,
    /// One with a larger area is reduced.
    pub most_pixels: u64,
    /// For red, green and blue, what is subtracted from a byte.
    pub mean: [f32; 3],
    /// What the difference is divided by.
    pub deviation: [f32; 3],
}

impl Tower {
    /// A tensor by its name under `visual`, such as `blocks.0.attn.qkv.weight`. The embedding of patches is a matrix
    /// `[hidden, channel · y · x]`.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// Checks the settings, which came from `file`. `kernels` embed a patch: each is `[hidden, 3, frames, side, side]`.
    fn checked(mut self, file: &str, kernels: Vec<Tensor>) -> Result<Self> {
        self.check().map_err(|problem| Error::invalid(file, problem))?;
        let (hidden, side) = (self.config.hidden, self.config.patch_side);
        let fits = |kernel: &Tensor| {
            let shape = &kernel.shape;
            kernel.data.size() > 0 && shape.len() >= 4 && shape[..2] == [hidden, 3] && shape.ends_with(&[side; 2])
        };
        if let Some(kernel) = kernels.iter().find(|kernel| !fits(kernel)) {
            let problem = format!("{:?} is no shape for patches of {side} pixels and {hidden} values", kernel.shape);
            return Err(Error::invalid_tensor(PATCH_EMBEDDING, problem));
        }
        if !kernels.is_empty() {
            let summed = view(DType::F32, vec![hidden, 3 * side * side], Frames { kernels, area: side * side });
            self.tensors.insert(PATCH_EMBEDDING.into(), summed);
        }
        Ok(self)
    }

    fn check(&self) -> Result<(), String> {
        let (config, Processor { least_pixels, most_pixels, mean, deviation }) = (&self.config, &self.processor);
        size("depth of the tower", config.blocks, 1024)?;
        size("width of the tower", config.hidden, 1 << 16)?;
        size("MLP width of the tower", config.intermediate, 1 << 20)?;
        size("number of the tower's heads", config.heads, config.hidden)?;
        size("patch size", config.patch_side, 128)?;
        size("merge size", config.merge_side, 8)?;
        positive("RoPE base of the tower", config.theta)?;
        config
            .deep_blocks
            .iter()
            .try_for_each(|block| size("DeepStack block", block.saturating_add(1), config.blocks))?;
        deviation.iter().try_for_each(|&deviation| positive("deviation of the pixels", deviation))?;
        let is_sound = (1..=*most_pixels).contains(least_pixels) && mean.iter().all(|mean| mean.is_finite());
        is_sound.then_some(()).ok_or_else(|| "the bounds on a picture's size, or its mean, make no sense".into())
    }

    /// The table of positions, `[side, side, hidden]`, with its side.
    pub fn positions(&self) -> Result<(Tensor, usize)> {
        let table = self.tensors.get(POSITIONS).filter(|table| table.shape.get(1..) == Some(&[self.config.hidden]));
        let table = table.filter(|table| table.shape[0] > 0);
        let table = table.ok_or_else(|| Error::invalid_tensor(POSITIONS, "it is missing, or of another width"))?;
        Ok((table.clone(), table.shape[0].isqrt()))
    }
}

/// The tower takes videos too, and sees a picture as the same frame several times. So the frames' kernels add up.
struct Frames {
    kernels: Vec<Tensor>,
    /// The pixels of a patch.
    area: usize,
}

impl Recipe for Frames {
    async fn fill(&self, rows: Range<usize>, into: &mut [u8]) -> io::Result<()> {
        let mut sums = vec![0.0; into.len() / size_of::<f32>()];
        for kernel in &self.kernels {
            let row_len: usize = kernel.shape[1..].iter().product();
            let values = kernel.elements(rows.start * row_len..rows.end * row_len).await?;
            for (sums, channel) in sums.chunks_mut(self.area).zip(values.chunks(row_len / 3)) {
                channel.iter().enumerate().for_each(|(at, value)| sums[at % self.area] += value);
            }
        }
        put_f32(sums, into);
        Ok(())
    }
}
