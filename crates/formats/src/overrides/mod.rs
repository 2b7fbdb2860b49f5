//! A preset's changes to a model: part of a manifest's `inference`, laid over the [`Config`](crate::Config) of any format.
//!
//! Each key changes the config, or says what the model is anyway, or is refused. None is ignored.

mod change;
mod stated;

use std::fmt;

use serde_json::Value;

use crate::{Checkpoint, Error, Fault, Plan, Quoted, Result, hf, one_of, rdrr};

const SECTIONS: [&str; 6] = ["rope", "attention", "normalization", "ffn", "output", "layerPattern"];

/// The rest of `inference`, which is not about the model's maths.
const OTHERS: [&str; 7] =
    ["chatTemplate", "schema", "execution", "session", "sessionDefaults", "defaultKernelPath", "presetId"];

/// Changes to a model. It displays as a text that is the same for the same changes, in whatever order they were written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    /// In the order of [`keys`](Self::keys), which has RoPE before the window that tells its layers apart.
    values: Vec<(String, String, Value)>,
    /// Whether the model's own plan goes, even if none takes its place.
    drops_plan: bool,
    /// Replaces the model's own.
    pub plan: Option<Plan>,
    /// Whether the scores of a token's experts are divided by their sum. A model without experts has nothing to divide.
    pub normalizes_experts: Option<bool>,
}

impl Overrides {
    /// Reads `modelOverrides`, and checks what can be checked without a model. As in a manifest, `null` turns a key off.
    pub fn parse(json: &Value) -> Result<Self, Fault> {
        only(json, &[&SECTIONS[..], &OTHERS, &["pipeline"]].concat())?;
        if let Some(key) = OTHERS.into_iter().find(|key| !json[key].is_null()) {
            let problem = "this is no part of the model's maths; use the keys of runtime.inference";
            return Err(Fault::new(problem).under(key));
        }
        let mut values = Vec::new();
        for (section, keys) in Self::keys().into_iter().filter(|(section, _)| !json[section].is_null()) {
            let fields = &json[&section];
            only(fields, &Vec::from_iter(keys.iter().map(String::as_str))).map_err(|fault| fault.under(&section))?;
            for key in keys {
                let Some(value) = fields.get(&key) else { continue };
                change::check(&key, value).map_err(|problem| Fault::new(problem).under(&key).under(&section))?;
                values.push((section.clone(), key, value.clone()));
            }
        }
        let pipeline = json.get("pipeline");
        let plan = pipeline.filter(|plan| !plan.is_null()).map(Plan::parse).transpose();
        let plan = plan.map_err(|fault| fault.under("pipeline"))?;
        Ok(Self { values, drops_plan: pipeline.is_some_and(Value::is_null), plan, normalizes_experts: None })
    }

    /// The sections of `modelOverrides`, each with its keys.
    pub fn keys() -> Vec<(String, Vec<String>)> {
        let all = rdrr::blank_inference();
        let keys = |section: &str| all[section].as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect();
        SECTIONS.into_iter().map(|section| (section.into(), keys(section))).collect()
    }

    /// Whether it leaves every model as it is.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

fn only(json: &Value, known: &[&str]) -> Result<(), Fault> {
    let mut keys = json.as_object().ok_or_else(|| Fault::new("expected an object"))?.keys();
    keys.try_for_each(|key| one_of("key", key, known).map(drop).map_err(|why| Fault::new(why).under(key)))
}

impl fmt::Display for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (section, key, value) in &self.values {
            match value.as_f64() {
                Some(number) => writeln!(f, "{section}.{key}={number}")?,
                None => writeln!(f, "{section}.{key}={value}")?,
            }
        }
        if self.drops_plan || self.plan.is_some() {
            writeln!(f, "pipeline={:?}", self.plan)?;
        }
        self.normalizes_experts.map_or(Ok(()), |normalizes| writeln!(f, "normalizeWeights={normalizes}"))
    }
}

impl Checkpoint {
    /// The same weights under other settings. It refuses, by its name, a key that this model cannot take.
    pub fn overridden(mut self, overrides: &Overrides) -> Result<Self> {
        let (has_head, was_tied) = (self.tensors.contains_key(hf::HEAD), self.config.tied_head);
        let mut unchanged = Vec::new();
        for entry @ (_, key, value) in &overrides.values {
            if change::apply(&mut self.config, has_head, key, value).is_none() {
                unchanged.push(entry);
            }
        }
        if self.config.tied_head && !was_tied {
            self.tensors.remove(hf::HEAD);
        }
        if let Some((experts, normalized)) = self.config.experts.as_mut().zip(overrides.normalizes_experts) {
            experts.normalized = normalized;
        }
        if overrides.drops_plan || overrides.plan.is_some() {
            self.config.plan.clone_from(&overrides.plan);
        }
        self.config = self.config.checked("").map_err(|error| match error {
            Error::Invalid { problem, .. } => Error::unsupported(format!("a model in which {problem}"), REMEDY),
            other => other,
        })?;

        if !unchanged.is_empty() {
            let own = stated::inference(&self);
            for (section, key, value) in unchanged {
                let own = &own[section][key];
                if !stated::agrees(&self.config, key, own, value) {
                    let [value, own] = [value, own].map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
                    let (value, own, family) = (Quoted(&value), Quoted(&own), self.config.family);
                    let what = format!("modelOverrides.{section}.{key} = {value}, in a {family} model that has {own},");
                    return Err(Error::unsupported(what, REMEDY));
                }
            }
        }
        Ok(self)
    }
}

const REMEDY: &str = "take that out of the preset's modelOverrides";
