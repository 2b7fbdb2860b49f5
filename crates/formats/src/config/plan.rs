//! A layer plan: the order of the blocks in a layer, as Doppler's JSON gives it.

use serde_json::{Map, Value};

use crate::{Fault, Stage, one_of};

const MOST_STEPS: usize = 256;

const OPS: [&str; 9] = ["save", "load", "attention", "conv", "rmsnorm", "ffn", "residual_add", "cast", "noop"];

/// The keys that any step may have. Activations are always f32, so the types change nothing.
const SHARED_KEYS: [&str; 7] = ["op", "src", "dst", "phase", "inputDtype", "outputDtype", "probeStage"];

/// Steps for all layers, or for some. Every slot that a step reads has been written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    steps: Option<Vec<PlanStep>>,
    overrides: Vec<(Vec<u64>, Vec<PlanStep>)>,
}

/// `dst = block(src) + added`, over numbered slots. Slot 0 is the layer's input and its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct PlanStep {
    pub block: Option<Block>,
    pub src: usize,
    pub added: Option<usize>,
    pub dst: usize,
    /// The stage that its result is.
    pub stage: Option<Stage>,
}

/// A part of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Block {
    /// Attention or a delta net, perhaps after the input norm.
    Attention {
        normed: bool,
    },
    /// A short convolution.
    Conv,
    Norm(NormRole),
    /// The MLP or the experts. The plan may insist on either.
    Ffn {
        experts: Option<bool>,
    },
}

/// Which of a layer's norms is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum NormRole {
    Input,
    PostAttn,
    PreFfn,
    PostFfn,
}

impl Plan {
    /// Reads and checks `{"steps": […], "overrides": [{"layers": […], "steps": […]}]}`.
    pub fn parse(json: &Value) -> Result<Self, Fault> {
        let plan = Fields::of(json)?.only(&["steps", "overrides"])?;
        let overrides = plan.list("overrides", |json| {
            let own = Fields::of(json)?.only(&["layers", "steps"])?;
            let layer = |layer: &Value| layer.as_i64().ok_or_else(|| Fault::new("expected the number of a layer"));
            let layers = own.list("layers", layer)?.ok_or_else(|| lacks("layers"))?;
            Ok((layers.into_iter().flat_map(u64::try_from).collect(), own.steps()?.ok_or_else(|| lacks("steps"))?))
        });
        let plan = Self { steps: plan.steps()?, overrides: overrides?.unwrap_or_default() };
        if plan.steps.is_none() && plan.overrides.is_empty() { Err(lacks("steps")) } else { Ok(plan) }
    }

    /// The steps of a layer, unless it keeps its built-in order.
    pub fn steps(&self, layer: usize) -> Option<&[PlanStep]> {
        let own = self.overrides.iter().find(|(layers, _)| layers.contains(&(layer as u64)));
        own.map(|(_, steps)| steps).or(self.steps.as_ref()).map(Vec::as_slice)
    }
}

fn lacks(key: &str) -> Fault {
    Fault::new(format!("it needs {key:?}"))
}

/// A `null` counts as absent.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a Map<String, Value>);

impl<'a> Fields<'a> {
    fn of(json: &'a Value) -> Result<Self, Fault> {
        json.as_object().map(Self).ok_or_else(|| Fault::new("expected an object"))
    }

    fn only(self, known: &[&str]) -> Result<Self, Fault> {
        let check = |key: &String| one_of("key", key, known).map(drop).map_err(|why| Fault::new(why).under(key));
        self.0.keys().filter(|key| self.get(key).is_some()).try_for_each(check).map(|()| self)
    }

    fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    fn text(self, key: &str) -> Result<Option<&'a str>, Fault> {
        self.get(key).map(|value| value.as_str().ok_or_else(|| Fault::new("expected a string").under(key))).transpose()
    }

    fn choice(self, key: &str, known: &[&str]) -> Result<Option<usize>, Fault> {
        self.text(key)?.map(|name| one_of(key, name, known).map_err(|why| Fault::new(why).under(key))).transpose()
    }

    fn list<T>(self, key: &str, mut each: impl FnMut(&'a Value) -> Result<T, Fault>) -> Result<Option<Vec<T>>, Fault> {
        let Some(list) = self.get(key) else { return Ok(None) };
        let items = list.as_array().ok_or_else(|| Fault::new("expected a list").under(key))?.iter().enumerate();
        items.map(|(i, item)| each(item).map_err(|fault| fault.under(i).under(key))).collect::<Result<_, _>>().map(Some)
    }

    /// One step serves prompts and replies, and the cache passes from one to the other. So the phases must agree.
    fn steps(self) -> Result<Option<Vec<PlanStep>>, Fault> {
        let refuse = |problem: &str| Err(Fault::new(problem).under("steps"));
        match self.get("steps").and_then(Value::as_array).map(Vec::len) {
            Some(0) => return refuse("a layer needs at least one step"),
            Some(len) if len > MOST_STEPS => return refuse(&format!("a layer may have at most {MOST_STEPS} steps")),
            _ => {}
        }
        let without = |phase: usize| {
            let mut slots = vec!["state"];
            let steps = self.list("steps", |json| {
                let step = Fields::of(json)?;
                let runs = step.choice("phase", &["prefill", "decode", "both"])? != Some(phase);
                runs.then(|| step.step(&mut slots)).transpose()
            });
            let is_idle =
                |step: &PlanStep| (step.block, step.added, step.stage, step.src) == (None, None, None, step.dst);
            Ok(steps?.map(|steps| Vec::from_iter(steps.into_iter().flatten().filter(|step| !is_idle(step)))))
        };
        let (decode, prefill) = (without(0)?, without(1)?);
        if prefill != decode {
            return refuse("prefill and decode share their steps here, so they may differ only in their types");
        }
        Ok(prefill)
    }

    /// `slots` are those that have been written.
    fn step(self, slots: &mut Vec<&'a str>) -> Result<PlanStep, Fault> {
        let op = OPS[self.choice("op", &OPS)?.ok_or_else(|| lacks("op"))?];
        let (own_keys, required): (&[&str], _) = match op {
            "save" | "load" => (&["name"], "name"),
            "attention" => (&["skipInputNorm", "residual"], "op"),
            "rmsnorm" => (&["weight", "residual"], "weight"),
            "ffn" => (&["variant"], "op"),
            "residual_add" => (&["a", "b"], "op"),
            "cast" => (&["toDtype", "fromDtype"], "toDtype"),
            _ => (&[], "op"),
        };
        self.only(&[&SHARED_KEYS, own_keys].concat())?.get(required).ok_or_else(|| lacks(required))?;
        for key in ["inputDtype", "outputDtype", "toDtype", "fromDtype"] {
            self.choice(key, &["f16", "f32"])?;
        }
        let block = self.block(op)?;
        let stage = self.text("probeStage")?.map(str::parse).transpose();
        let stage = stage.map_err(|unknown| Fault::new(unknown).under("probeStage"))?;

        let read = |key: &str, default: &str| {
            let name = self.text(key)?.unwrap_or(default);
            slots.iter().position(|slot| *slot == name).ok_or_else(|| {
                let problem = format!("the slot {} is read before it is written; save it first", crate::Quoted(name));
                if self.get(key).is_some() { Fault::new(problem).under(key) } else { Fault::new(problem) }
            })
        };
        let (src, added) = match op {
            "residual_add" => (read("a", "state")?, Some(read("b", "residual")?)),
            "load" => (read("name", "")?, None),
            _ => (read("src", "state")?, self.get("residual").map(|_| read("residual", "")).transpose()?),
        };
        let written = self.text(if op == "save" { "name" } else { "dst" })?.unwrap_or("state");
        if !slots.contains(&written) {
            slots.push(written);
        }
        let dst = slots.iter().position(|slot| *slot == written).expect("it has been added");
        Ok(PlanStep { block, src, added, dst, stage })
    }

    fn block(self, op: &str) -> Result<Option<Block>, Fault> {
        use NormRole::{Input, PostAttn, PostFfn, PreFfn};
        Ok(match op {
            "attention" => {
                let skips = self.get("skipInputNorm").map_or(Some(false), Value::as_bool);
                let skips = skips.ok_or_else(|| Fault::new("expected true or false").under("skipInputNorm"))?;
                Some(Block::Attention { normed: !skips })
            }
            "conv" => Some(Block::Conv),
            "rmsnorm" => self
                .choice("weight", &["input", "post_attn", "post_attention", "pre_ffn", "post_ffn"])?
                .map(|role| Block::Norm([Input, PostAttn, PostAttn, PreFfn, PostFfn][role])),
            "ffn" => {
                let variant = self.choice("variant", &["auto", "dense", "moe"])?;
                Some(Block::Ffn { experts: [None, Some(false), Some(true)][variant.unwrap_or(0)] })
            }
            _ => None,
        })
    }
}
