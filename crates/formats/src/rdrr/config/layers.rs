//! `layerPattern`, and the sizes of each kind of layer.

use std::num::NonZeroUsize;

use super::Settings;
use crate::{DeltaNet, Error, Family, Latent, Layer, Result, Rope, Scan, config::layer_count, error::Quoted};

const FULL: &str = "full_attention";
const SLIDING: &str = "sliding_attention";

impl Settings<'_> {
    /// The layers, and the context that their RoPE reaches.
    pub(super) fn layers(&self, family: Family) -> Result<(Vec<Layer>, usize)> {
        let count = layer_count(&self.sizes.file, self.sizes.require("numLayers")?)?;
        let (global, window) = (self.global_rope(family)?, self.attention.get("slidingWindow")?);
        let mut layers = match self.types(count)? {
            None => vec![self.attention_layer(window, &global)?; count],
            Some(types) => {
                let local = Layer::rotary(window, &self.local_rope(family, &global)?);
                types.iter().map(|name| self.layer(name, &global, &local)).collect::<Result<_>>()?
            }
        };
        for number in self.own.or("layersWithoutRope", Vec::<usize>::new())? {
            match layers.get_mut(number) {
                Some(Layer::Attention { rope, .. }) => *rope = None,
                _ => return Err(self.own.invalid(format!("layersWithoutRope has {number}, which does not attend"))),
            }
        }
        Ok((layers, global.reach()))
    }

    /// The type of each layer, unless all are alike.
    fn types(&self, count: usize) -> Result<Option<Vec<String>>> {
        let pattern = &self.pattern;
        let (period, offset) = match pattern.require::<String>("type")?.as_str() {
            "uniform" | "all_attention" => return Ok(None),
            "every_n" => (pattern.require::<NonZeroUsize>("period")?.get(), pattern.or("offset", 0_i64)?),
            "alternating" => match pattern.require::<String>("globalPattern")?.as_str() {
                "even" => (2, 0),
                "odd" => (2, 1),
                other => return Err(Error::unimplemented(format!("the globalPattern {}", Quoted(other)))),
            },
            "custom" => {
                let types: Vec<String> = pattern.require("layerTypes")?;
                if types.len() != count {
                    return Err(pattern.invalid(format!("layerTypes has {} entries for {count} layers", types.len())));
                }
                return Ok(Some(types));
            }
            other => return Err(Error::unimplemented(format!("the layerPattern {}", Quoted(other)))),
        };
        let is_full = |layer: usize| (layer as i128 - i128::from(offset)) % period as i128 == 0;
        Ok(Some((0..count).map(|layer| if is_full(layer) { FULL } else { SLIDING }.into()).collect()))
    }

    fn layer(&self, name: &str, global: &Rope, local: &Layer) -> Result<Layer> {
        let sizes = &self.sizes;
        Ok(match name.trim().to_ascii_lowercase().as_str() {
            FULL | "full" | "global" | "global_attention" | "attention" => self.attention_layer(None, global)?,
            SLIDING | "sliding" | "local" | "local_attention" => local.clone(),
            "conv" | "convolution" | "liv_conv" | "liv_convolution" => {
                let kernel = self.tensors.find(&["conv.conv.weight"]).and_then(|kernel| kernel.shape.last());
                let missing = || sizes.invalid("it has a conv layer, and no tensor conv.conv.weight".into());
                Layer::Conv { width: *kernel.ok_or_else(missing)? }
            }
            "linear_attention" | "linear" | "gated_delta" | "gated_delta_net" => Layer::DeltaNet(DeltaNet {
                key_heads: sizes.require("linearNumKeyHeads")?,
                key_dim: sizes.require("linearKeyHeadDim")?,
                value_heads: sizes.require("linearNumValueHeads")?,
                value_dim: sizes.require("linearValueHeadDim")?,
                tiled: self.tensors.is_from_gguf,
                conv_width: sizes.require("linearConvKernelDim")?,
            }),
            "mamba" if self.is_ours() => {
                let scan = self.own.section("scan")?;
                Layer::Scan(Scan {
                    state_dim: scan.require("stateSize")?,
                    step_rank: scan.require("timeStepRank")?,
                    conv_width: scan.require("convKernelDim")?,
                })
            }
            _ => return Err(Error::unimplemented(format!("the layer type {}", Quoted(name)))),
        })
    }

    fn attention_layer(&self, window: Option<usize>, rope: &Rope) -> Result<Layer> {
        let Some(latent) = self.own.object("latentAttention")? else { return Ok(Layer::rotary(window, rope)) };
        Ok(Layer::Latent(Latent {
            query_rank: latent.get("queryRank")?,
            rank: latent.require("keyValueRank")?,
            value_dim: latent.require("valueHeadDim")?,
            rope: rope.clone(),
        }))
    }
}
