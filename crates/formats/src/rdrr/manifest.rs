//! Finds a folder's manifest, and the one that its `weightsRef` points to.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{MANIFEST, check::parse_digest};
use crate::{
    Error, Folder, Result,
    error::Quoted,
    folder::{self, read_text_within},
    hf::{self, Json},
    require_inside,
};

/// The manifest of a model with 100,000 tensors has about 20 MB.
pub(super) const MAX_BYTES: u64 = 64 << 20;

/// The folder that a model's `weightsRef` names, if it has one.
///
/// This is the only way out of a model's folder. It leads to a folder beside that, whose manifest has the stated hash.
pub async fn referenced_folder(folder: &dyn Folder) -> Result<Option<Arc<dyn Folder>>> {
    let Some(manifest) = Manifest::find(folder).await? else { return Ok(None) };
    Ok(manifest.referenced(folder).await?.map(|(sibling, _)| sibling))
}

pub(crate) struct Manifest {
    pub(crate) json: Json,
}

impl Manifest {
    /// Gives `None` unless the folder is RDRR. Other programs leave files of this name in Hugging Face folders.
    pub(crate) async fn find(folder: &dyn Folder) -> Result<Option<Self>> {
        let parsed = match read_text_within(folder, MANIFEST, MAX_BYTES).await {
            Ok(None) => return Ok(None),
            Ok(Some(text)) => Json::parse(MANIFEST, text.as_bytes()),
            Err(error) => Err(error),
        };
        let is_rdrr = parsed.as_ref().is_ok_and(|json| json.value("modelType").is_some());
        if !is_rdrr && folder::open(folder, hf::SETTINGS).await?.is_some() {
            return Ok(None);
        }
        Ok(Some(Self { json: parsed? }))
    }

    /// Whether it says that its folder is a LoRA adapter.
    pub(crate) fn is_adapter(&self) -> bool {
        let is_lora = self.json.value("modelType").is_some_and(|kind| kind == "lora");
        is_lora || ["adapterType", "loraConfig"].iter().any(|key| self.json.value(key).is_some())
    }

    /// The folder that has this model's shards, and its manifest, if that is another one.
    pub(super) async fn referenced(&self, folder: &dyn Folder) -> Result<Option<(Arc<dyn Folder>, Json)>> {
        let Some(reference) = self.json.object("weightsRef")? else { return Ok(None) };
        let root: String = reference.require("artifactRoot")?;
        let name = root.trim().trim_end_matches('/').strip_prefix("../");
        let name = name.filter(|name| !name.contains('/') && require_inside(MANIFEST, name).is_ok());
        let name = name.ok_or_else(|| {
            let remedy = "put the shards in a folder beside the model's, and name that as \"../name\"";
            Error::unsupported(format!("the artifactRoot {} of a weightsRef", Quoted(&root)), remedy)
        })?;

        let file = format!("../{name}/{MANIFEST}");
        let missing = || Error::MissingFile { file: format!("{file}, which its weightsRef names") };
        let sibling = folder.sibling(name).await.map_err(Error::io(&file))?.ok_or_else(missing)?;
        let text = read_text_within(&*sibling, MANIFEST, MAX_BYTES).await?.ok_or_else(missing)?;
        let target = Json::parse(&file, text.as_bytes())?;
        if let Some(key) = self.mismatch(&reference, &target, &text)? {
            return Err(self.json.invalid(format!("the {key} of its weightsRef is not that of {file}")));
        }
        if target.value("weightsRef").is_some() {
            let remedy = "name the folder that has the shards";
            return Err(Error::unsupported(format!("a weightsRef to {file}, which has another,"), remedy));
        }
        Ok(Some((sibling, target)))
    }

    /// The first key of `reference` that does not describe `target`, whose file holds `text`.
    fn mismatch(&self, reference: &Json, target: &Json, text: &str) -> Result<Option<&'static str>> {
        let digest = parse_digest(&reference.require::<String>("manifestDigest")?);
        let has_digest = |text: &str| digest == Some(Sha256::digest(text).into());
        let (identity, own_identity) = (target.section("artifactIdentity")?, self.json.section("artifactIdentity")?);
        let pack: String = reference.require("weightPackId")?;
        let shard_set = identity.get::<String>("shardSetHash")?.or(identity.get("weightPackHash")?);
        // Git may have changed the line ends.
        Ok(if !has_digest(text) && !has_digest(&text.replace("\r\n", "\n")) {
            Some("manifestDigest")
        } else if identity.or("weightPackId", String::new())? != pack
            || own_identity.or("weightPackId", pack.clone())? != pack
        {
            Some("weightPackId")
        } else if shard_set != Some(reference.require("shardSetHash")?) {
            Some("shardSetHash")
        } else {
            None
        })
    }
}
