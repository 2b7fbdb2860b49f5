//! GGUF adapters, as llama.cpp's `convert_lora_to_gguf.py` writes them. Their rows are in the order of a GGUF model's.

use super::{Kind, Lora, Pair, modules, pair, refusal};
use crate::{
    Config, Error, Quoted, Result,
    gguf::{Metadata, architecture_of},
    table::Tensors,
};

pub(super) fn open(metadata: &Metadata, tensors: Tensors) -> Result<Lora> {
    let kind: &str = metadata.require("adapter.type")?;
    if kind != "lora" {
        return Err(refusal(format!("the adapter.type {}", Quoted(kind))));
    }
    if metadata.value("adapter.alora.invocation_tokens").is_some() {
        return Err(Error::unsupported("an activated LoRA", "use an adapter that applies to every token"));
    }
    let alpha = metadata.get::<f32>("adapter.lora.alpha")?.filter(|&alpha| alpha != 0.0);
    let is_stabilized = alpha.is_some() && metadata.get("adapter.lora.use_rslora")? == Some(true);
    let (mut pairs, unused) = pair::gather(tensors)?;
    for pair in &mut pairs {
        // As in llama.cpp, no alpha means a factor of one.
        pair.scale(pair.rank(), alpha.map_or(pair.rank() as f64, f64::from), is_stabilized)?;
    }
    let base_model = metadata.get::<&str>("general.base_model.0.name")?.map(String::from);
    let architecture = metadata.require::<&str>("general.architecture")?.into();
    Ok(Lora { base_model, unused, pairs, kind: Kind::Gguf { architecture } })
}

pub(super) fn rename(mut pairs: Vec<Pair>, architecture: &str, config: &Config) -> Result<Vec<Pair>> {
    let own = architecture_of(config.family);
    if architecture != own {
        let problem = format!("its architecture is {}, and the model's is {own:?}", Quoted(architecture));
        return Err(Error::OtherBase { problem });
    }
    // A head that is the embedding can have a pair too.
    let modules = modules(&Config { tied_head: false, ..config.clone() });
    for pair in &mut pairs {
        let (_, name) = modules.iter().find(|(gguf, _)| *gguf == pair.matrix).ok_or_else(|| pair.homeless())?;
        pair.matrix.clone_from(name);
    }
    Ok(pairs)
}
