//! The usual layer, and the same blocks in the order that a plan gives.

use blueshift_formats::{Block, Config, Layer, NormRole, PlanStep, Stage};
use blueshift_graph::{Scope, Value};

use super::{LayerFn, norm};
use crate::Result;

/// What a layer is made of: a block that mixes tokens, one that does not, and the names of the norms around them.
pub struct Parts {
    pub mixer: LayerFn,
    pub mlp: LayerFn,
    pub before: [&'static str; 2],
    pub after: Option<[&'static str; 2]>,
}

impl Parts {
    /// With the norms that Llama has.
    pub const fn new(mixer: LayerFn, mlp: LayerFn) -> Self {
        Self { mixer, mlp, before: ["input_layernorm", "post_attention_layernorm"], after: None }
    }

    pub fn layer(&self, g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
        if let Some(steps) = cfg.plan.as_ref().and_then(|plan| plan.steps(i)) {
            return self.planned(g, cfg, i, steps, x);
        }
        let y = self.block(g, cfg, i, Block::Norm(NormRole::Input), x)?;
        let y = self.mix(g, cfg, i, y)?;
        let y = self.after.map_or(Ok(y), |[name, _]| norm(g, cfg, name, y))?;
        let x = g.add(x, y);
        g.mark(Stage::PostAttn, x);

        let y = norm(g, cfg, self.before[1], x)?;
        let y = self.block(g, cfg, i, Block::Ffn { experts: None }, y)?;
        let y = self.after.map_or(Ok(y), |[_, name]| norm(g, cfg, name, y))?;
        Ok(g.add(x, y))
    }

    fn planned(&self, g: &mut Scope, cfg: &Config, i: usize, steps: &[PlanStep], x: Value) -> Result<Value> {
        let mut slots = vec![x; steps.len() + 1];
        for step in live(steps) {
            let y = step.block.map_or(Ok(slots[step.src]), |block| self.block(g, cfg, i, block, slots[step.src]))?;
            slots[step.dst] = step.added.map_or(y, |added| g.add(slots[added], y));
            step.stage.into_iter().for_each(|stage| _ = g.mark(stage, slots[step.dst]));
        }
        Ok(slots[0])
    }

    fn block(&self, g: &mut Scope, cfg: &Config, i: usize, block: Block, x: Value) -> Result<Value> {
        let is_conv = matches!(cfg.layers[i], Layer::Conv { .. });
        match block {
            Block::Attention { normed } => {
                g.require(!is_conv, "the plan has attention, and this layer has a convolution")?;
                let x = if normed { self.block(g, cfg, i, Block::Norm(NormRole::Input), x)? } else { x };
                self.mix(g, cfg, i, x)
            }
            Block::Conv => {
                g.require(is_conv, "the plan has a convolution, and this layer has none")?;
                self.mix(g, cfg, i, x)
            }
            Block::Norm(NormRole::Input) => norm(g, cfg, self.before[0], x).map(|y| g.mark(Stage::PostInputNorm, y)),
            // With no norm after attention, its name is that of the one before the MLP.
            Block::Norm(NormRole::PostAttn) => norm(g, cfg, self.after.map_or(self.before[1], |[name, _]| name), x),
            Block::Norm(NormRole::PreFfn) => norm(g, cfg, self.before[1], x),
            Block::Norm(NormRole::PostFfn) => {
                g.require(self.after.is_some(), "the plan has the norm post_ffn, and this layer has none")?;
                norm(g, cfg, self.after.unwrap_or_default()[1], x)
            }
            Block::Ffn { experts } => {
                let suits = experts.is_none_or(|experts| experts == cfg.experts_in(i).is_some());
                g.require(suits, "the plan's ffn is of the variant that this layer is not")?;
                g.mark(Stage::FfnIn, x);
                (self.mlp)(g, cfg, i, x).map(|y| g.mark(Stage::FfnOut, y))
            }
        }
    }

    fn mix(&self, g: &mut Scope, cfg: &Config, i: usize, x: Value) -> Result<Value> {
        (self.mixer)(g, cfg, i, x).map(|y| g.mark(Stage::OProj, y))
    }
}

/// The steps that the layer's result depends on. Any other would keep a cache that nothing reads.
fn live(steps: &[PlanStep]) -> impl Iterator<Item = &PlanStep> {
    let mut needed = vec![0];
    let last_first = Vec::from_iter(steps.iter().rev().filter(|step| {
        let is_live = needed.extract_if(.., |slot| *slot == step.dst).count() > 0;
        needed.extend([step.src].into_iter().chain(step.added).filter(|_| is_live));
        is_live
    }));
    last_first.into_iter().rev()
}
