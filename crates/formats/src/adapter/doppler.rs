//! Doppler's adapters: a manifest with its tensors in it or beside it, or an RDRR folder.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::{Kind, Lora, Pair, modules, pair, plain, read_safetensors, refusal, require};
use crate::{
    Config, DType, Error, Extent, Family, Folder, Quoted, Result, Tensor,
    hf::Json,
    inside::Listed,
    rdrr::{
        self, Algorithm, Manifest,
        names::{in_layer, usual},
    },
    table::Tensors,
    view::transpose,
};

/// The short names of modules.
const ALIASES: [(&str, &str); 5] = [
    ("gate", "gate_proj"),
    ("up", "up_proj"),
    ("down", "down_proj"),
    ("gateup", "gate_up_proj"),
    ("gateup_proj", "gate_up_proj"),
];

pub(super) fn is_adapter(manifest: &Manifest) -> bool {
    manifest.is_adapter()
        || ["rank", "targetModules", "weightsPath"].iter().any(|key| manifest.json.value(key).is_some())
}

pub(super) async fn open(folder: &dyn Folder, manifest: &Manifest) -> Result<Lora> {
    let json = &manifest.json;
    if let Some(kind) = json.get::<String>("adapterType")?.filter(|kind| kind != "lora") {
        return Err(refusal(format!("the adapterType {}", Quoted(&kind))));
    }
    let own = json.object("loraConfig")?;
    let settings = own.as_ref().unwrap_or(json);
    let (rank, alpha): (usize, f64) = (settings.require("rank")?, settings.require("alpha")?);
    if alpha < 0.1 {
        return Err(json.invalid(format!("its alpha is {alpha}, and must be at least 0.1")));
    }

    let is_rdrr = manifest.is_adapter() && json.value("shards").is_some();
    let tensors = match json.value("tensors").and_then(Value::as_array).filter(|listed| !listed.is_empty()) {
        _ if is_rdrr => plain(rdrr::open_adapter(folder, manifest).await?)?,
        Some(listed) => listed_tensors(folder, json, listed).await?,
        None => weights_file(folder, json).await?,
    };
    let (mut pairs, unused) = pair::gather(tensors)?;
    turn_upright(&mut pairs, rank)?;
    pairs.iter_mut().try_for_each(|pair| pair.scale(rank, alpha, false))?;
    Ok(Lora { base_model: json.get("baseModel")?, unused, pairs, kind: Kind::Doppler { is_rdrr } })
}

async fn weights_file(folder: &dyn Folder, json: &Json) -> Result<Tensors> {
    let name = json.get::<String>("weightsPath")?;
    let name = name.ok_or_else(|| json.invalid("it has neither tensors nor a weightsPath".into()))?;
    let format = json.or("weightsFormat", String::from("safetensors"))?;
    if !format.eq_ignore_ascii_case("safetensors") {
        return Err(Error::unsupported(format!("the weightsFormat {}", Quoted(&format)), "save them as safetensors"));
    }
    let (name, file) = beside(folder, json, &name, &mut Listed::default()).await?;
    if let Err(error) = verify(json, name, &file).await {
        folder.discard(name).await.map_err(Error::io(name))?;
        return Err(error);
    }
    read_safetensors(name, &file).await
}

async fn listed_tensors(folder: &dyn Folder, json: &Json, listed: &[Value]) -> Result<Tensors> {
    let (mut tensors, mut inline, mut stored) = (Tensors::new(), Vec::new(), Vec::new());
    let mut files = Listed::default();
    for claim in listed {
        let name = claim["name"].as_str().ok_or_else(|| json.invalid("one of its tensors has no name".into()))?;
        let invalid = |problem: &str| Error::invalid_tensor(name, problem);
        if !(claim["dtype"].is_null() || claim["dtype"] == "f32") {
            return Err(Error::unsupported(format!("the dtype of the tensor {}", Quoted(name)), "list it as f32"));
        }
        let data = match (inline_bytes(claim), claim["url"].as_str().or(claim["opfsPath"].as_str())) {
            (Some(bytes), _) => {
                let data = Extent::whole(Arc::new(bytes.ok_or_else(|| invalid("its values cannot be decoded"))?));
                inline.push(data.clone());
                data
            }
            (None, Some(file)) => beside(folder, json, file, &mut files).await?.1,
            (None, None) => return Err(invalid("it has no data, base64, url or opfsPath")),
        };
        stored.push(data.clone());
        let shape = rdrr::shape(claim).ok_or_else(|| invalid("its shape is missing or impossible"))?;
        if (shape.iter().product::<usize>() as u64).checked_mul(4) != Some(data.size()) {
            return Err(invalid(&format!("{} bytes are not the shape {shape:?} as F32", data.size())));
        }
        if tensors.insert(name.into(), Tensor { dtype: DType::F32, shape, data }).is_some() {
            return Err(invalid("it occurs twice"));
        }
    }
    verify(json, &json.file, &Extent::joined(if inline.is_empty() { stored } else { inline })).await?;
    Ok(tensors)
}

/// The F32 bytes of a tensor that the manifest itself holds, or `Some(None)` if they are malformed.
fn inline_bytes(claim: &Value) -> Option<Option<Vec<u8>>> {
    let Some(numbers) = claim["data"].as_array() else { return Some(STANDARD.decode(claim["base64"].as_str()?).ok()) };
    let bytes = numbers.iter().map(|number| Some((number.as_f64()? as f32).to_le_bytes()));
    Some(bytes.collect::<Option<Vec<_>>>().map(Vec::into_flattened))
}

/// Opens a file that the manifest names.
async fn beside<'a>(folder: &dyn Folder, json: &Json, name: &'a str, files: &mut Listed) -> Result<(&'a str, Extent)> {
    if name.contains("://") {
        let remedy = "put the file beside the manifest, and give its name";
        return Err(Error::unsupported("a manifest that names its weights by a whole URL", remedy));
    }
    let name = name.trim_start_matches("./");
    files.add(&json.file, name)?;
    Ok((name, require(folder, name, "its manifest names it, so put it beside that").await?))
}

/// Compares the weights with the manifest's checksum, if it has one.
async fn verify(json: &Json, file: &str, weights: &Extent) -> Result<()> {
    let Some(checksum) = json.get::<String>("checksum")?.filter(|text| !text.is_empty()) else { return Ok(()) };
    let algorithm = json.or("checksumAlgorithm", String::from("sha256"))?;
    if !algorithm.eq_ignore_ascii_case("sha256") {
        return Err(Error::unsupported(format!("the checksumAlgorithm {}", Quoted(&algorithm)), "use sha256"));
    }
    let due = rdrr::parse_digest(&checksum).ok_or_else(|| json.invalid("its checksum is no SHA-256".into()))?;
    if rdrr::digest(weights, Algorithm::Sha256).await.map_err(Error::io(file))? != due {
        let problem = "the weights do not have the checksum that the manifest states".into();
        return Err(Error::Damaged { file: file.into(), problem });
    }
    Ok(())
}

/// Doppler's trainer stores `A` as `[in, rank]` and `B` as `[rank, out]`, and only the shapes tell.
fn turn_upright(pairs: &mut [Pair], rank: usize) -> Result<()> {
    let is_turned = |pair: &Pair| {
        let (upright, turned) = ([pair.a.shape[0], pair.b.shape[1]], [pair.a.shape[1], pair.b.shape[0]]);
        (upright != turned || upright != [rank; 2]).then_some(turned == [rank; 2])
    };
    // A pair of squares is taken to be like the others.
    let usual = pairs.iter().find_map(is_turned);
    let usual = usual.ok_or_else(|| pairs[0].invalid("all matrices are square, so their orientation is unknown"))?;
    for pair in pairs.iter_mut().filter(|pair| is_turned(pair).unwrap_or(usual)) {
        (pair.a, pair.b) = (transpose(pair.a.clone()), transpose(pair.b.clone()));
    }
    Ok(())
}

pub(super) fn rename(pairs: Vec<Pair>, config: &Config) -> Result<Vec<Pair>> {
    let (modules, mut renamed) = (modules(config), Vec::new());
    for pair in pairs {
        let name = pair.matrix.to_ascii_lowercase();
        let unknown = || pair.invalid("its name is not that of a module in a layer, such as layers.0.q_proj");
        let (layer, path) = split_layer(&name).ok_or_else(unknown)?;
        let find = |path: &str| find_module(&modules, layer, path).ok_or_else(|| pair.homeless());
        let module = path.rsplit('.').next().unwrap_or(path);
        let module = ALIASES.iter().find(|(short, _)| *short == module).map_or(module, |(_, full)| full);

        let (width, keys) = (config.intermediate, config.kv_heads * config.head_dim);
        let queries = config.heads * config.head_dim;
        let within = |fused, first: usize, rows| Ok::<_, Error>((find(fused)?, Some(first..first + rows)));
        let (matrix, part) = match (config.family == Family::Phi3, module) {
            (true, "q_proj") => within("qkv_proj", 0, queries)?,
            (true, "k_proj") => within("qkv_proj", queries, keys)?,
            (true, "v_proj") => within("qkv_proj", queries + keys, keys)?,
            (true, "gate_proj") => within("gate_up_proj", 0, width)?,
            (true, "up_proj") => within("gate_up_proj", width, width)?,
            (false, "gate_up_proj") => {
                pair.require_shape([2 * width, config.hidden])?;
                for (half, rows) in [("gate_proj", 0..width), ("up_proj", width..2 * width)] {
                    renamed.push(Pair { matrix: find(half)?, b: pair.b.rows(rows), ..pair.clone() });
                }
                continue;
            }
            _ => (find(path).or_else(|_| find(module))?, None),
        };
        renamed.push(Pair { matrix, part, ..pair });
    }
    Ok(renamed)
}

/// The number in `layer.3`, `layers.3` or `layer3`, and what follows it.
fn split_layer(name: &str) -> Option<(usize, &str)> {
    name.match_indices("layer").filter(|&(at, _)| at == 0 || name[..at].ends_with('.')).find_map(|(at, word)| {
        let rest = &name[at + word.len()..];
        let (number, path) = rest.trim_start_matches('s').trim_start_matches('.').split_once('.')?;
        Some((number.parse().ok()?, path))
    })
}

/// The one module of a layer that has this path, or this last name in its own spelling or in Llama's.
fn find_module(modules: &[(String, String)], layer: usize, path: &str) -> Option<String> {
    let is_meant = |name: &str| {
        in_layer(name).is_some_and(|(_, own)| own == path || own.split_once('.').is_some_and(|(_, last)| last == path))
    };
    let as_llama = |name: &str| usual(&format!("{name}.weight")).unwrap_or_default();
    let in_it = modules.iter().map(|(_, name)| name).filter(|name| in_layer(name).is_some_and(|(at, _)| at == layer));
    let mut found = in_it.filter(|name| is_meant(name) || is_meant(as_llama(name).trim_end_matches(".weight")));
    found.next().filter(|_| found.next().is_none()).cloned()
}
