//! What RDRR's `manifest.json` adds to a folder: where the vocabulary is, some special tokens, and a named template.
//!
//! Where the folder also has Hugging Face's files, those name the tokens and give the template.

pub mod bundled;
mod templates;

use std::{collections::BTreeMap, io, sync::Arc};

use blueshift_formats::{
    Folder, Pending, Source,
    rdrr::{MANIFEST as FILE, referenced_folder},
    read_text, require_inside,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{Layout, class::MODEL_CONFIG, config::Config, exists};
use crate::{
    Error, Result,
    tokenizer::Markers,
    vocabulary::{Kind, Vocabulary},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    model_type: Option<IgnoredAny>,
    tokenizer: Value,
    inference: Value,
    weights_ref: Value,
    #[serde(rename = "eos_token_id")]
    end_tokens: Value,
}

/// A folder whose vocabulary has its usual name, whatever a manifest calls it and wherever it keeps it.
pub struct Files<'a> {
    own: &'a dyn Folder,
    /// The folder of the weights, for a manifest that has none of its own and no vocabulary either.
    shared: Option<Arc<dyn Folder>>,
    /// The vocabulary that the manifest names.
    named: Option<(Layout, String)>,
    pub manifest: Option<Manifest>,
}

impl<'a> Files<'a> {
    pub async fn of(own: &'a dyn Folder) -> Result<Self> {
        let manifest = Manifest::read(own).await?;
        let named = manifest.as_ref().map(Manifest::vocabulary).transpose()?.flatten();
        let mut shared = None;
        if let Some((_, file)) = &named
            && manifest.as_ref().is_some_and(|manifest| !manifest.weights_ref.is_null())
            && !exists(own, file).await?
        {
            shared = referenced_folder(own).await?;
        }
        Ok(Self { own, shared, named, manifest })
    }

    /// How the vocabulary is stored, if there is one.
    pub async fn layout(&self) -> Result<Option<Layout>> {
        match &self.named {
            Some((layout, _)) if exists(self, layout.file()).await? => Ok(Some(*layout)),
            // One of the usual names may be absent, as in any folder.
            Some((layout, file)) if file != layout.file() => Err(damaged(format!("its tokenizer {file:?} is missing"))),
            _ => Layout::find(self).await,
        }
    }
}

impl Folder for Files<'_> {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        let name = self.named.as_ref().filter(|(layout, _)| layout.file() == name).map_or(name, |(_, file)| file);
        Box::pin(async move {
            match (self.own.open(name).await?, &self.shared) {
                (None, Some(shared)) => shared.open(name).await,
                (file, _) => Ok(file),
            }
        })
    }
}

impl Manifest {
    /// `None` if the folder has no such file, or one that belongs to something else.
    async fn read(folder: &dyn Folder) -> Result<Option<Self>> {
        let error = match read_text(folder, FILE).await {
            Ok(Some(json)) if [r#""modelId""#, r#""modelType""#].iter().any(|key| json.contains(key)) => {
                match serde_json::from_str::<Self>(&json) {
                    Ok(manifest) => {
                        return Ok(manifest.model_type.filter(|_| manifest.inference.is_object()).map(|_| manifest));
                    }
                    Err(error) => damaged(error),
                }
            }
            Ok(_) => return Ok(None),
            Err(error) => error.into(),
        };
        // One that cannot be read does not matter to a Hugging Face model.
        if exists(folder, MODEL_CONFIG).await? { Ok(None) } else { Err(error) }
    }

    fn vocabulary(&self) -> Result<Option<(Layout, String)>> {
        let (layout, key) = match self.tokenizer["type"].as_str() {
            Some("bundled" | "huggingface") => (Layout::Json, "file"),
            Some("sentencepiece") => (Layout::SentencePiece, "sentencepieceModel"),
            None => return Ok(None),
            Some(other) => {
                return Err(Error::Unsupported(format!(
                    "{FILE} has a tokenizer of the type {:?}, which is not implemented; \"bundled\", \"huggingface\" \
                     and \"sentencepiece\" are. Convert the model again, with its tokenizer.json",
                    brief(other)
                )));
            }
        };
        let file = self.tokenizer[key].as_str().map_or(layout.file(), |file| file.trim_start_matches("./"));
        require_inside(FILE, file)?;
        Ok(Some((layout, file.into())))
    }

    /// Names the special tokens that it gives by id, unless the folder `has_config` files that name them. `text`
    /// is empty for an id with no token.
    pub fn configure<'a>(&self, config: &mut Config, has_config: bool, text: &dyn Fn(u32) -> &'a str) -> Result<()> {
        for name in ["bos", "eos", "pad", "unk"] {
            let Some(id) = self.tokenizer[format!("{name}TokenId")].as_u64() else { continue };
            let key = format!("{name}_token");
            match id.try_into().map_or("", text) {
                "" if name == "pad" => {}
                "" => return Err(damaged(format!("its {name}TokenId is {id}, and the tokenizer has no such token"))),
                _ if has_config && config.keys.contains_key(&key) => {}
                token => _ = config.keys.insert(key, token.into()),
            }
        }
        if self.tokenizer["type"] == "sentencepiece" && !has_config {
            // The file does not say, and such models nearly all want it. The manifest's own flag comes later.
            config.keys.insert("add_bos_token".into(), true.into());
        }
        Ok(())
    }

    /// Adds the end tokens, and follows `addBosToken` and `addEosToken`.
    pub fn mark(&self, markers: &mut Markers, vocabulary: &Vocabulary) -> Result<()> {
        let Markers { frame, end, named, .. } = markers;
        let lists = [&self.tokenizer["eosTokens"], &self.end_tokens];
        let ids = lists.into_iter().flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
        let ends: Vec<_> = ids.filter_map(|id| token(vocabulary, id)).collect();
        end.extend(&ends);

        let start = usual_start(vocabulary).filter(|_| self.tokenizer["addBosToken"] == true);
        let sides = [
            ("bos_token", "addBosToken", &mut frame.before, start),
            ("eos_token", "addEosToken", &mut frame.after, ends.first().copied()),
        ];
        for (name, flag, side, likely) in sides {
            let id = named.get(name).and_then(|text| vocabulary.id(text)).or(side.first().copied()).or(likely);
            named.extend(id.map(|id| (name.into(), vocabulary.text(id).into())));
            match (self.tokenizer[flag].as_bool(), id) {
                (Some(false), _) => side.clear(),
                (Some(true), Some(id)) if !side.contains(&id) => *side = vec![id],
                (Some(true), None) => return Err(damaged(format!("it has {flag}, and nothing names that token"))),
                _ => {}
            }
        }
        Ok(())
    }

    /// The template that it names, if that is enabled.
    pub fn templates(&self, markers: &Markers, vocabulary: &Vocabulary) -> BTreeMap<String, String> {
        let settings = &self.inference["chatTemplate"];
        let start = markers.named.get("bos_token").map(String::as_str);
        let start = start.filter(|text| vocabulary.id(text).is_some_and(|id| markers.frame.before.contains(&id)));
        let name = settings["type"].as_str().filter(|_| settings["enabled"] != false);
        let source = |name| ("default".into(), templates::source(brief(name), start, settings["thinking"] == true));
        name.map(source).into_iter().collect()
    }
}

/// The id of a token that the vocabulary has, given by its id or its text.
fn token(vocabulary: &Vocabulary, token: &Value) -> Option<u32> {
    let id = token.as_str().map_or_else(|| token.as_u64()?.try_into().ok(), |text| vocabulary.id(text));
    id.filter(|&id| vocabulary.kind(id) != Kind::Unused)
}

/// The start token by its name, for files that ask for one and do not say which it is.
fn usual_start(vocabulary: &Vocabulary) -> Option<u32> {
    let names = ["<bos>", "<s>", "<|begin_of_text|>", "<|startoftext|>", "<|bos|>", "<cls>", "[CLS]"];
    names.iter().filter_map(|name| vocabulary.id(name)).find(|&id| vocabulary.kind(id) == Kind::Special)
}

/// As much of a name as belongs in a message.
fn brief(name: &str) -> &str {
    name.char_indices().nth(100).map_or(name, |(end, _)| &name[..end])
}

fn damaged(reason: impl ToString) -> Error {
    Error::damaged(FILE, reason)
}
