//! A tower in a Hugging Face folder: `vision_config`, the settings of the image processor, and the tensors of `visual`.

use super::{PATCH_EMBEDDING, Processor, Tower, TowerConfig};
use crate::{
    Activation, Error, Folder, Result, Rope,
    hf::{self, Json, Quantization},
};

const PREPROCESSOR: &str = "preprocessor_config.json";
/// Pillow's number for the filter.
const BICUBIC: u8 = 3;
/// What Qwen's processor takes where its file is silent.
const CLIP_MEAN: [f32; 3] = [0.481_454_66, 0.457_827_5, 0.408_210_73];
const CLIP_DEVIATION: [f32; 3] = [0.268_629_54, 0.261_302_6, 0.275_777_1];

impl Tower {
    /// Opens the tower of a model that has [`Sight`](crate::Sight), or gives `None` if the folder has only its text part,
    /// as one of RDRR does.
    pub async fn from_folder(folder: &dyn Folder) -> Result<Option<Self>> {
        let Some(settings) = Json::read(folder, hf::SETTINGS).await? else { return Ok(None) };
        let Some(vision) = settings.object("vision_config")? else { return Ok(None) };
        let config = config(&vision, hf::deep_blocks(&settings)?)?;
        let processor = processor(&processor_settings(folder).await?, &config)?;
        let name = |stored: &str| Some(stored.trim_start_matches("model.").strip_prefix("visual.")?.into());
        let mut tensors = Quantization::parse(&settings)?.decode(hf::safetensors::open(folder, &name).await?)?;
        if tensors.is_empty() {
            return Ok(None);
        }
        let (token, kernels) = (settings.get("image_token_id")?, Vec::from_iter(tensors.remove(PATCH_EMBEDDING)));
        Self { config, processor, token, tensors }.checked(&settings.file, kernels).map(Some)
    }
}

fn config(json: &Json, deep_blocks: Vec<usize>) -> Result<TowerConfig> {
    json.refuse_unless("in_channels", 3)?;
    let activation = json.value("hidden_act").map(|_| hf::activation(json, "hidden_act")).transpose()?;
    Ok(TowerConfig {
        blocks: json.or("depth", 27)?,
        hidden: json.or("hidden_size", 1152)?,
        intermediate: json.or("intermediate_size", 4304)?,
        heads: json.or("num_heads", 16)?,
        activation: activation.unwrap_or(Activation::GeluTanh),
        theta: json.section("rope_parameters")?.or("rope_theta", Rope::THETA)?,
        patch_side: json.or("patch_size", 16)?,
        merge_side: json.or("spatial_merge_size", 2)?,
        out: json.or("out_hidden_size", 3584)?,
        deep_blocks,
    })
}

/// transformers 5 nests them in the settings of the whole processor.
async fn processor_settings(folder: &dyn Folder) -> Result<Json> {
    let whole = Json::read(folder, "processor_config.json").await?;
    match whole.map_or(Ok(None), |whole| whole.object("image_processor"))? {
        Some(nested) => Ok(nested),
        None => Json::read(folder, PREPROCESSOR).await?.ok_or(Error::MissingFile { file: PREPROCESSOR.into() }),
    }
}

fn processor(json: &Json, config: &TowerConfig) -> Result<Processor> {
    json.refuse_unless("do_resize", true)?;
    json.refuse_unless("resample", BICUBIC)?;
    json.refuse_unless("patch_size", config.patch_side)?;
    json.refuse_unless("merge_size", config.merge_side)?;
    let size = json.section("size")?;
    let bound = |key, edge, usual: usize| json.or(key, size.or(edge, size.or(key, usual)?)?).map(|area| area as u64);
    let scale: f32 = if json.or("do_rescale", true)? { json.or("rescale_factor", 1.0 / 255.0)? } else { 1.0 };
    let channels = |key, usual: [f32; 3], neutral: f32| {
        let values = match json.get::<f32>(key) {
            _ if !json.or("do_normalize", true)? => [neutral; 3],
            Ok(one) => one.map_or(usual, |value| [value; 3]),
            Err(_) => json.require(key)?,
        };
        Ok::<_, Error>(values.map(|value| value / scale))
    };
    Ok(Processor {
        least_pixels: bound("min_pixels", "shortest_edge", 56 * 56)?,
        most_pixels: bound("max_pixels", "longest_edge", 28 * 28 * 1280)?,
        mean: channels("image_mean", CLIP_MEAN, 0.0)?,
        deviation: channels("image_std", CLIP_DEVIATION, 1.0)?,
    })
}
