//! RoPE. The manifest's fields are put as transformers' parameters, which our own key holds as they are. So YaRN is
//! transformers', where Doppler itself computes another.

use serde_json::{Map, Value};

use super::Settings;
use crate::{
    Error, Family, Result, Rope, RopeScaling,
    error::Quoted,
    hf::{self, Json},
};

const ORIGINAL: &str = "original_max_position_embeddings";

/// What the manifest calls the settings of one RoPE.
pub(in crate::rdrr) struct Keys {
    /// Under our own key.
    pub own: &'static str,
    pub theta: &'static str,
    pub fraction: &'static str,
    pub base_dim: &'static str,
    pub kind: &'static str,
    pub factor: &'static str,
    /// The fast beta, the slow one, and the original context.
    pub yarn: [&'static str; 3],
}

pub(in crate::rdrr) const GLOBAL: Keys = Keys {
    own: "rope",
    theta: "ropeTheta",
    fraction: "partialRotaryFactor",
    base_dim: "ropeFrequencyBaseDim",
    kind: "ropeScalingType",
    factor: "ropeScalingFactor",
    yarn: ["yarnBetaFast", "yarnBetaSlow", "yarnOriginalMaxPos"],
};

pub(in crate::rdrr) const LOCAL: Keys = Keys {
    own: "localRope",
    theta: "ropeLocalTheta",
    fraction: "ropeLocalPartialRotaryFactor",
    base_dim: "ropeLocalFrequencyBaseDim",
    kind: "ropeLocalScalingType",
    factor: "ropeLocalScalingFactor",
    yarn: ["ropeLocalYarnBetaFast", "ropeLocalYarnBetaSlow", "ropeLocalYarnOriginalMaxPos"],
};

impl Settings<'_> {
    pub(super) fn global_rope(&self, family: Family) -> Result<Rope> {
        self.read_rope(&GLOBAL, family)
    }

    /// The scaling of full layers does not carry over to sliding ones. But gpt-oss has only one RoPE, which Doppler
    /// 0.5.1 states only once.
    pub(super) fn local_rope(&self, family: Family, global: &Rope) -> Result<Rope> {
        let is_stated =
            self.is_ours() || self.rope.value(LOCAL.kind).is_some() || self.rope.value(LOCAL.theta).is_some();
        if family == Family::GptOss && !is_stated { Ok(global.clone()) } else { self.read_rope(&LOCAL, family) }
    }

    fn read_rope(&self, keys: &Keys, family: Family) -> Result<Rope> {
        let stated = &self.rope;
        let parameters = match self.own.object(keys.own)? {
            Some(parameters) => parameters,
            None => self.scaling(keys, family)?,
        };
        // transformers has dynamic RoPE grow from the end of the context.
        let is_dynamic = parameters.value("rope_type").is_some_and(|kind| kind == "dynamic");
        let context: usize =
            if is_dynamic { parameters.require(ORIGINAL)? } else { self.sizes.require("maxSeqLen")? };
        let model = self.object([
            ("max_position_embeddings", context.into()),
            ("rope_theta", stated.or::<f64>(keys.theta, stated.require(GLOBAL.theta)?)?.into()),
            ("partial_rotary_factor", stated.or(keys.fraction, 1.0_f64)?.into()),
        ]);
        let mut rope = hf::rope::partial(&model, &parameters, self.sizes.require("headDim")?)?;
        stated.refuse_unless(keys.base_dim, rope.dims)?;
        rope.magnitude = parameters.or("attention_factor", rope.magnitude)?;
        if let RopeScaling::Long { short, long, .. } = &rope.scaling
            && short == long
        {
            rope.scaling = RopeScaling::Divisors(short.clone());
        }
        Ok(rope)
    }

    fn scaling(&self, keys: &Keys, family: Family) -> Result<Json> {
        let stated = &self.rope;
        let factor = ("factor", stated.or(keys.factor, 1.0_f64)?.into());
        Ok(match stated.or(keys.kind, String::from("linear"))?.as_str() {
            "linear" | "default" => self.object([("rope_type", "linear".into()), factor]),
            "yarn" => {
                let yarn = |i: usize| match stated.get::<f64>(keys.yarn[i])? {
                    Some(own) => Ok(own.into()),
                    None => stated.require::<f64>(GLOBAL.yarn[i]).map(Value::from),
                };
                self.object([
                    ("rope_type", "yarn".into()),
                    factor,
                    ("beta_fast", yarn(0)?),
                    ("beta_slow", yarn(1)?),
                    (ORIGINAL, yarn(2)?),
                    // gpt-oss was trained without.
                    ("truncate", (family != Family::GptOss).into()),
                ])
            }
            "longrope" => self.object([
                ("rope_type", "longrope".into()),
                ("short_factor", stated.require::<Vec<f32>>("longropeShortFactor")?.into()),
                ("long_factor", stated.require::<Vec<f32>>("longropeLongFactor")?.into()),
                (ORIGINAL, stated.require::<f64>("longropeOriginalMaxPos")?.into()),
            ]),
            other => {
                let what = format!("the {} {}, whose parameters RDRR has no fields for,", keys.kind, Quoted(other));
                return Err(Error::unsupported(what, "use the original checkpoint, or convert it with Blueshift"));
            }
        })
    }

    fn object<const N: usize>(&self, fields: [(&str, Value); N]) -> Json {
        Json { file: self.rope.file.clone(), fields: Map::from_iter(fields.map(|(key, value)| (key.into(), value))) }
    }
}
