//! The files of sentence-transformers: `modules.json` lists the steps from a text to its vector.

use serde_json::Value;

use super::{Element, Json, json::MAX_JSON_BYTES, safetensors};
use crate::{
    Config, Dense, Embedder, Error, Folder, Pooling, Quoted, Result, Squash,
    config::prompts,
    folder::{self, read_text_within},
    inside::{Listed, require_inside},
    table::Tensors,
};

const LIST: &str = "modules.json";
const SETTINGS: &str = "config_sentence_transformers.json";
const TRANSFORMER: &str = "sentence_bert_config.json";

/// Each by its name, and by the end of its flag in older files.
const POOLINGS: [(&str, &str, Option<Pooling>); 6] = [
    ("cls", "cls_token", Some(Pooling::Cls)),
    ("max", "max_tokens", Some(Pooling::Max)),
    ("mean", "mean_tokens", Some(Pooling::Mean)),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", None),
    ("weightedmean", "weightedmean_tokens", Some(Pooling::WeightedMean)),
    ("lasttoken", "lasttoken", Some(Pooling::Last)),
];

/// The files that have the weights of the dense layers.
#[derive(Default)]
pub(super) struct DenseFiles(Vec<String>);

/// Completes the config's embedder, or gives it one if the folder has modules.
pub(super) async fn read(folder: &dyn Folder, config: &mut Config) -> Result<DenseFiles> {
    let (list, mut files) = (read_text_within(folder, LIST, MAX_JSON_BYTES).await?, DenseFiles::default());
    if list.is_none() && config.embedder.is_none() {
        return Ok(files);
    }
    let embedder = config.embedder.get_or_insert_with(|| Embedder::pooled(Pooling::Mean));
    if let Some(list) = list {
        let list: Value =
            list.parse().map_err(|error| Error::invalid(LIST, format!("its JSON is broken ({error})")))?;
        let modules = list.as_array().ok_or_else(|| Error::invalid(LIST, "it is not a list"))?;
        files = steps(folder, modules, embedder).await?;
        settings(&optional(folder, SETTINGS).await?, embedder)?;
        let transformer = optional(folder, TRANSFORMER).await?;
        if transformer.section("modality_config")?.value("message").is_some() {
            return Err(Error::unimplemented(format!("a chat template before embedding, as {TRANSFORMER} has it,")));
        }
        (embedder.max_tokens, embedder.lowercase) =
            (transformer.get("max_seq_length")?, transformer.flag("do_lower_case")?);
    }
    if embedder.max_tokens.is_none() {
        // A tokenizer with no limit says 10³⁰.
        let stated = optional(folder, "tokenizer_config.json").await?.get::<f64>("model_max_length")?;
        embedder.max_tokens = stated.map(|tokens| tokens as usize);
    }
    embedder.max_tokens.take_if(|tokens| *tokens >= config.context);
    Ok(files)
}

async fn steps(folder: &dyn Folder, modules: &[Value], embedder: &mut Embedder) -> Result<DenseFiles> {
    let (mut files, mut listed, mut before) = (DenseFiles::default(), Listed::default(), "");
    for module in modules {
        let [class, path] = ["type", "path"].map(|key| module[key].as_str().unwrap_or_default());
        let kind = class.strip_prefix("sentence_transformers.").and_then(|rest| rest.rsplit('.').next());
        let own = async || {
            let name = format!("{path}/config.json");
            require_inside(LIST, &name)?;
            Json::read(folder, &name).await?.ok_or(Error::MissingFile { file: name })
        };
        match (before, kind.unwrap_or_default()) {
            (_, "Dropout") => continue,
            ("", "Transformer") if path.is_empty() => {}
            ("Transformer", "Pooling") => *embedder = pooling(&own().await?)?,
            ("Pooling" | "Dense", "Dense") => {
                embedder.dense.push(dense(&own().await?)?);
                let weights = format!("{path}/{}", safetensors::SINGLE);
                listed.add(LIST, &weights)?;
                files.0.push(weights);
            }
            ("Pooling" | "Dense", "Normalize") => embedder.normalized = true,
            _ => {
                let remedy =
                    "use a model of Transformer, Pooling, any number of Dense and perhaps Normalize, in that order";
                return Err(Error::unsupported(format!("the module {} at its place in {LIST}", Quoted(class)), remedy));
            }
        }
        before = kind.unwrap_or_default();
    }
    Ok(files)
}

fn pooling(json: &Json) -> Result<Embedder> {
    let has = |&(name, flag, _): &(&str, &str, _)| match json.value("pooling_mode") {
        Some(Value::Array(names)) => names.iter().any(|stated| stated == name),
        Some(stated) => stated == name,
        None => json.value(&format!("pooling_mode_{flag}")).is_some_and(|flag| flag == true),
    };
    let pooling = match Vec::from_iter(POOLINGS.into_iter().filter(has))[..] {
        [] if json.value("pooling_mode").is_none() => Pooling::Mean,
        [(.., Some(pooling))] => pooling,
        _ => {
            let remedy = "use a model with just one of cls, max, mean, weightedmean and lasttoken";
            return Err(Error::unsupported(format!("the pooling in {}", json.file), remedy));
        }
    };
    Ok(Embedder { skips_prompt: !json.or("include_prompt", true)?, ..Embedder::pooled(pooling) })
}

fn dense(json: &Json) -> Result<Dense> {
    json.refuse_unless("use_residual", false)?;
    json.refuse_unless("module_input_name", "sentence_embedding")?;
    json.refuse_unless("module_output_name", "sentence_embedding")?;
    Ok(Dense {
        biased: json.or("bias", true)?,
        squash: Squash::named(&json.or("activation_function", String::from("tanh"))?)?,
    })
}

fn settings(json: &Json, embedder: &mut Embedder) -> Result<()> {
    (embedder.prompts, embedder.default_prompt) = (prompts(json)?, json.get("default_prompt_name")?);
    embedder.dimensions = json.get("truncate_dim")?;
    if let (true, Some(last), Some(name)) =
        (embedder.scores, embedder.dense.last_mut(), json.get::<String>("activation_fn")?)
    {
        last.squash = Squash::named(&name)?;
    }
    Ok(())
}

async fn optional(folder: &dyn Folder, name: &str) -> Result<Json> {
    Ok(Json::read(folder, name).await?.unwrap_or_else(|| Json { file: name.into(), fields: Default::default() }))
}

impl DenseFiles {
    pub async fn add_to(&self, folder: &dyn Folder, tensors: &mut Tensors<Element>) -> Result<()> {
        for (index, name) in self.0.iter().enumerate() {
            let file = folder::open(folder, name).await?.ok_or_else(|| Error::MissingFile { file: name.clone() })?;
            let rename = |stored: &str| Some(Dense::module(index) + stored.strip_prefix("linear")?);
            safetensors::add_file(name, &file, &rename, tensors).await?;
        }
        Ok(())
    }
}
