//! The places where a folder keeps its chat templates.

use std::collections::BTreeMap;

use blueshift_formats::{Folder, read_text};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::config::{self, Config, read_object};
use crate::{Error, Result};

const TEMPLATE: &str = "chat_template.jinja";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
const PROCESSOR_TEMPLATE: &str = "chat_template.json";
pub const FILES: [&str; 3] = [TEMPLATE, TOOL_TEMPLATE, PROCESSOR_TEMPLATE];

/// Template files win over the key in the config, and that over a multimodal processor's file.
pub async fn read(folder: &dyn Folder, config: &Config) -> Result<BTreeMap<String, String>> {
    let mut templates = BTreeMap::new();
    for (name, file) in [("default", TEMPLATE), ("tool_use", TOOL_TEMPLATE)] {
        templates.extend(read_text(folder, file).await?.map(|source| (name.to_owned(), source)));
    }
    if templates.is_empty() {
        templates = keyed_templates(config::FILE, &config.keys)?;
    }
    if templates.is_empty() {
        templates = keyed_templates(PROCESSOR_TEMPLATE, &read_object(folder, PROCESSOR_TEMPLATE).await?)?;
    }
    Ok(templates)
}

fn keyed_templates(file: &'static str, object: &Map<String, Value>) -> Result<BTreeMap<String, String>> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
        template: String,
    }
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "chat_template is neither a template nor a list of named templates")]
    enum Templates {
        One(String),
        List(Vec<Named>),
        Map(BTreeMap<String, String>),
    }
    let value = object.get("chat_template").unwrap_or(&Value::Null);
    Ok(match Option::deserialize(value).map_err(|error| Error::damaged(file, error))? {
        None => BTreeMap::new(),
        Some(Templates::One(source)) => [("default".to_owned(), source)].into(),
        Some(Templates::List(list)) => list.into_iter().map(|named| (named.name, named.template)).collect(),
        Some(Templates::Map(map)) => map,
    })
}
