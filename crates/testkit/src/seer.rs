//! The tiny checkpoints that see, and the pictures that they are shown. `tools/record_pictures.py` makes both.

use std::{fs, io, path::Path};

use blueshift_formats::gguf;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Case, Expected, Files, Gguf, case::embed, write_files};

const SEERS: &[[&str; 4]] = embed!("qwen35-vl", "qwen3-vl", "qwen3-vl-moe");

macro_rules! files {
    ($($name:literal),+) => { &[$(($name, include_bytes!(concat!("../data/pictures/", $name)))),+] };
}

const PROCESSOR: &str = "preprocessor_config.json";
const FILES: &[(&str, &[u8])] = files!(
    "alpha.png",
    "exact.png",
    "grey-alpha.png",
    "grey.jpg",
    "grey.png",
    "large.png",
    "lossy.webp",
    "mirrored.webp",
    "palette.png",
    "preprocessor_config.json",
    "turned.jpg"
);

/// What the tokenizer gains, after its own 317 tokens.
const TOKENS: [&str; 3] = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>"];

/// A picture's file.
///
/// | Name | Pixels | Tokens | Particulars |
/// |---|---|---|---|
/// | `exact.png` | 96 × 64 | 6 | Keeps its size |
/// | `large.png` | 613 × 347 | 91 | Is reduced |
/// | `grey.png` | 23 × 41 | 6 | Is enlarged |
/// | `alpha.png`, `grey-alpha.png`, `palette.png` | | | Partly transparent |
/// | `turned.jpg`, `mirrored.webp` | 77 × 141, 59 × 105 | | Upright only by their EXIF data |
/// | `grey.jpg`, `lossy.webp` | | | The former is progressive |
#[track_caller]
pub fn picture(name: &str) -> &'static [u8] {
    FILES.iter().find(|(known, _)| *known == name).expect("the name of a picture").1
}

/// Qwen 3.5, and Qwen3-VL with DeepStack, dense and with experts as those were published.
pub fn seers() -> impl Iterator<Item = Seer> {
    SEERS.iter().map(Seer::parse)
}

/// `qwen35-vl`, `qwen3-vl` or `qwen3-vl-moe`.
#[track_caller]
pub fn seer(name: &str) -> Seer {
    Seer::parse(SEERS.iter().find(|seer| seer[0] == name).expect("the name of a checkpoint"))
}

/// A tiny checkpoint with a vision tower.
pub struct Seer {
    /// Its name and its config. It lacks the processor, and the tokens for pictures.
    pub case: Case,
    /// The first has `exact.png`, `large.png` and `grey.png`.
    pub scenes: Vec<Scene>,
}

/// A prompt with pictures, and what transformers computes from their files.
#[derive(Deserialize)]
pub struct Scene {
    /// Their names for [`picture`].
    pub pictures: Vec<String>,
    /// Its prompt has all the tokens of each picture.
    #[serde(flatten)]
    pub expected: Expected,
}

impl Seer {
    /// The token that holds a picture's place.
    pub const PLACE: u32 = 319;

    fn parse(&[name, config, recipe, expected]: &[&'static str; 4]) -> Self {
        let json = |text| serde_json::from_str::<Value>(text).expect("a recorded file");
        let scenes = Vec::<Scene>::deserialize(&json(expected)["scenes"]).expect("some scenes");
        let (recipe, expected) = (serde_json::from_str(recipe).expect("a recipe"), scenes[0].expected.clone());
        Self { case: Case { name, config: json(config), expected, recipe }, scenes }
    }

    /// The Hugging Face folder, in memory.
    pub fn files(&self) -> Files {
        let mut files = self.case.files();
        let mut tokenizer: Value = serde_json::from_slice(&files["tokenizer.json"]).expect("a tokenizer");
        let added = tokenizer["added_tokens"].as_array_mut().expect("its special tokens");
        for (id, text) in (Self::PLACE - 2..).zip(TOKENS) {
            added.push(added[0].clone());
            let token = added.last_mut().expect("it has just been added");
            (token["id"], token["content"]) = (json!(id), json!(text));
        }
        files.insert("tokenizer.json".into(), tokenizer.to_string().into_bytes().into());
        files.insert(PROCESSOR.into(), picture(PROCESSOR).to_vec().into());
        files
    }

    /// The model and its `mmproj` file, as llama.cpp's converter writes them.
    pub fn ggufs(&self) -> [Gguf; 2] {
        const CONTROL: i32 = 3;
        let (whole, [mut model, mut mmproj]) = (self.case.gguf(), <[Gguf; 2]>::default());
        for (key, value) in whole.metadata.iter() {
            let mut value = value.clone();
            if let (Some(list @ ("tokens" | "token_type")), gguf::Value::Array(items)) =
                (key.strip_prefix("tokenizer.ggml."), &mut value)
            {
                let added = TOKENS.map(|text| if list == "tokens" { text.into() } else { CONTROL.into() });
                items.splice(items.len() - TOKENS.len().., added);
            }
            if key.starts_with("clip.") { &mut mmproj } else { &mut model }.metadata.insert(key, value);
        }
        mmproj.metadata.insert("general.architecture", "clip");
        mmproj.metadata.insert("general.type", "mmproj");
        (mmproj.tensors, model.tensors) =
            whole.tensors.into_iter().partition(|(name, _)| name.starts_with("v.") || name.starts_with("mm."));
        [model, mmproj]
    }

    /// Writes the folder `NAME`, `NAME.gguf` and `mmproj-NAME.gguf` into `directory`.
    pub fn write(&self, directory: &Path) -> io::Result<()> {
        let (name, [model, mmproj]) = (self.case.name, self.ggufs());
        write_files(&directory.join(name), &self.files())?;
        fs::write(directory.join(format!("{name}.gguf")), model.bytes())?;
        fs::write(directory.join(format!("mmproj-{name}.gguf")), mmproj.bytes())
    }
}
