//! What `serve` offers: the models that it is given, with their adapters and drafts, or else those of the store.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use blueshift::{Draft, Loader, Source, Store, StoredModel};
use blueshift_server::{Catalog, Failure, Loaded, Offer, Recipe};
use clap::{
    Args,
    builder::{OsStringValueParser, TypedValueParser},
};

use crate::{
    WrongUsage, adapter,
    load::{LOOKUP, LoadArgs, Set},
    output::note,
    text::read_text,
};

#[derive(Args)]
pub struct CatalogArgs {
    /// The models, named as for `run`. Requests call each NAME, or else MODEL [default: all that `list` shows]
    #[arg(value_name = "[NAME=]MODEL", value_parser = OsStringValueParser::new().try_map(parse_model))]
    models: Vec<(String, PathBuf)>,
    #[command(flatten)]
    pub loading: LoadArgs,
    /// Offer a LoRA adapter of the first model as a model called NAME. NAME@BASE is one of the model BASE. May be repeated
    #[arg(long, value_name = "NAME=PATH[:SCALE]", help_heading = "Loading", value_parser = parse_adapter)]
    lora: Vec<Adapter>,
    /// Guess tokens ahead: for the first model with a smaller one of the same vocabulary, or for all by lookup
    #[arg(long, value_name = "MODEL|lookup", help_heading = "Loading")]
    draft: Option<PathBuf>,
    /// A Jinja template to use instead of the first model's own
    #[arg(long, value_name = "FILE", help_heading = "Loading", requires = "models")]
    chat_template: Option<PathBuf>,
}

#[derive(Clone)]
struct Adapter {
    name: String,
    base: Option<String>,
    path: PathBuf,
    scale: f32,
}

struct Served {
    name: String,
    origin: Origin,
    loading: LoadArgs,
    adapters: Vec<Adapter>,
    draft: Option<PathBuf>,
    template: Option<String>,
}

enum Origin {
    Named(PathBuf),
    Stored(StoredModel),
}

impl CatalogArgs {
    pub fn is_store(&self) -> bool {
        self.models.is_empty()
    }

    pub fn into_catalog(self) -> Result<Catalog> {
        let Self { models, loading, mut lora, mut draft, chat_template } = self;
        loading.preset()?;
        let mut template = chat_template.as_deref().map(read_text).transpose()?;
        let lookup = draft.take_if(|draft| draft.as_os_str() == LOOKUP);
        let offers = models.into_iter().map(|(name, path)| {
            let is_own = |adapter: &mut Adapter| adapter.base.as_ref().is_none_or(|base| *base == name);
            let (adapters, draft) = (lora.extract_if(.., is_own).collect(), draft.take().or(lookup.clone()));
            let (origin, template) = (Origin::Named(path), template.take());
            Served { name, origin, loading: loading.clone(), adapters, draft, template }.offer()
        });
        let offers: Vec<_> = offers.collect();
        if !lora.is_empty() || draft.is_some() {
            return Err(WrongUsage("an adapter or a draft model is for a MODEL that is not given; add that one").into());
        }
        if !offers.is_empty() {
            return Ok(Catalog::Named(offers));
        }
        Ok(Catalog::Listed(Arc::new(move || {
            let usable = Store::new().list()?.into_iter().filter(|model| model.problem.is_none() && !model.is_adapter);
            let offer = |model: StoredModel| {
                let (name, origin, draft) = (model.name.clone(), Origin::Stored(model), lookup.clone());
                Served { name, origin, loading: loading.clone(), adapters: Vec::new(), draft, template: None }.offer()
            };
            Ok(usable.map(offer).collect())
        })))
    }
}

impl Served {
    fn offer(self) -> Offer {
        let adapters = self.adapters.iter().map(|adapter| (adapter.name.clone(), adapter.scale)).collect();
        Offer { name: self.name.clone(), adapters, recipe: Box::new(self) }
    }
}

impl Recipe for Served {
    fn loader(&self) -> Result<Loader, Failure> {
        let loader = match &self.origin {
            Origin::Named(path) => self.loading.loader(path),
            Origin::Stored(model) => self.loading.loader(model.open()?),
        };
        Ok(loader?.set(Loader::chat_template, &self.template))
    }

    fn load(&self, loader: &Loader) -> Result<Loaded, Failure> {
        let draft = self.draft.as_ref().map(|draft| self.loading.load_draft(draft)).transpose()?;
        let model = self.loading.load(loader)?;
        if model.tokenizer().is_err() {
            return Err(format!("{} has no tokenizer, so it cannot answer in text; add one", self.name).into());
        }
        if let Some(Draft::Model(draft)) = &draft {
            model.check_draft(draft)?;
        }
        self.adapters.iter().try_for_each(|own| adapter::load(&model, &own.name, &own.path))?;
        note(format_args!("loaded {} on {}, with a context of {} tokens", self.name, model.device(), model.context()));
        Ok(Loaded { model, draft })
    }
}

/// What precedes the first `=` is the name, unless that lies in a URL or in a path that exists.
fn parse_model(text: OsString) -> Result<(String, PathBuf), &'static str> {
    let parts = text.to_str().filter(|text| !Path::new(text).exists()).and_then(|text| text.split_once('='));
    match parts.filter(|(name, _)| !name.contains("://")) {
        Some((name, model)) if !name.is_empty() && !model.is_empty() => Ok((name.into(), model.into())),
        // Callers are shown the name, so a URL loses its login and its query.
        None if !text.is_empty() => Ok((Source::from(Path::new(&text)).name(), text.into())),
        _ => Err("expected a model, or NAME=MODEL"),
    }
}

fn parse_adapter(text: &str) -> Result<Adapter, &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty() && !name.starts_with('@'));
    let (name, path) = parts.ok_or("expected NAME=PATH, where NAME is what requests call the adapter")?;
    let (name, base) = name.split_once('@').map_or((name, None), |(name, base)| (name, Some(base.into())));
    let (path, scale) = adapter::parse(path.into())?;
    Ok(Adapter { name: name.into(), base, path, scale })
}

#[cfg(test)]
mod tests {
    use super::parse_model;

    #[test]
    fn a_name_comes_before_an_equals_sign_and_shows_no_secret() {
        let url = "https://me:secret@host.test/m.gguf?token=secret";
        for (name, model) in [("owner/name:Q8_0", "owner/name:Q8_0"), ("https://host.test/m.gguf", url)] {
            assert_eq!(parse_model(model.into()), Ok((name.into(), model.into())));
            assert_eq!(parse_model(format!("a/b={model}").into()), Ok(("a/b".into(), model.into())));
        }
        assert!(["", "=m.gguf", "a="].iter().all(|text| parse_model(text.into()).is_err()));
    }
}
