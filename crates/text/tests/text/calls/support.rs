//! A model with no weights: a template, and a vocabulary that has a format's markers or spells them out.

use std::{env, fs, path::Path, sync::Arc};

use blueshift_text::{Chat, Demands, Parts, Plan, Tokenizer};
use serde_json::{Value, json};

use super::families::{FAMILIES, Family};
use crate::{from_files, recorded};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Markers {
    Spelt,
    /// Tokens, but not special ones.
    Added,
    Special,
}

pub const MARKERS: [Markers; 3] = [Markers::Spelt, Markers::Added, Markers::Special];

#[derive(Clone)]
pub struct Speaker(pub Arc<Tokenizer>);

impl Speaker {
    pub fn new(template: &str, markers: &str, kind: Markers) -> Self {
        Self::with_vocabulary("gpt-2", template, markers, kind)
    }

    pub fn with_vocabulary(name: &str, template: &str, markers: &str, kind: Markers) -> Self {
        let mut files = recorded(name, "files");
        let first = from_files(&files).unwrap().unwrap().vocab_size();
        let added = files["tokenizer.json"]["added_tokens"].as_array_mut().unwrap();
        for (id, marker) in (first..).zip(markers.split_whitespace().filter(|_| kind != Markers::Spelt)) {
            let mut token = added[0].clone();
            (token["id"], token["content"], token["special"]) =
                (id.into(), marker.into(), (kind == Markers::Special).into());
            added.push(token);
        }
        files["chat_template.jinja"] = template.into();
        Self(from_files(&files).unwrap().unwrap().into())
    }

    pub fn of(family: &Family, kind: Markers) -> Self {
        Self::new(&family.template(), family.markers, kind)
    }

    /// The prompt for a question, and the plan of its reply.
    pub fn ask(&self, think: Option<bool>, demands: Demands) -> (String, Plan) {
        let messages = [json!({"role": "user", "content": "Well?"})];
        let (tools, tool_choice) = (Some(demands.tools).filter(|tools| !tools.is_empty()), demands.tool_choice.clone());
        let chat = Chat { tools, tool_choice, enable_thinking: think, now_s: Some(0), ..Chat::new(&messages) };
        let rendered = self.0.prepare(&chat).unwrap();
        (rendered.text(), Plan::new(self.0.clone(), rendered.protocol, demands).unwrap())
    }

    pub fn plan(&self, tools: &[Value]) -> Plan {
        self.ask(None, Demands { tools, ..Demands::default() }).1
    }

    pub fn ids(&self, text: &str) -> Vec<u32> {
        self.0.encode(text, false).unwrap()
    }
}

/// Each family with its small template, and with those of its publishers that are at hand.
pub fn templates() -> Vec<(&'static Family, &'static str, String)> {
    let folders = env::var_os("BLUESHIFT_TEST_TEMPLATES").unwrap_or_default();
    let read = |folder: &Path, name| fs::read_to_string(folder.join(format!("{name}.jinja"))).ok();
    let mut all = Vec::from_iter(FAMILIES.iter().map(|family| (family, family.name, family.template())));
    for family in &FAMILIES {
        for &name in family.published {
            all.extend(
                env::split_paths(&folders).find_map(|folder| read(&folder, name)).map(|source| (family, name, source)),
            );
        }
    }
    assert!(folders.is_empty() || all.len() > FAMILIES.len(), "BLUESHIFT_TEST_TEMPLATES has no template to check");
    all
}

pub fn parse<'a>(plan: &Plan, chunks: impl IntoIterator<Item = &'a str>) -> Said {
    let (mut parser, mut all) = (plan.parser(), Parts::default());
    chunks.into_iter().for_each(|chunk| all.append(parser.push(chunk)));
    all.append(parser.finish(""));
    all.into()
}

pub fn read(plan: &Plan, ids: &[u32]) -> Said {
    let (mut reader, mut all) = (plan.reader(false), Parts::default());
    ids.iter().for_each(|&id| all.append(reader.push(id)));
    all.append(reader.finish());
    all.into()
}

/// Parses a text whole, in two chunks that meet at each place, and letter by letter.
#[track_caller]
pub fn parse_every_way(plan: &Plan, text: &str) -> Said {
    let whole = parse(plan, text.split_inclusive(|_| true));
    for (at, _) in text.char_indices() {
        assert_eq!(parse(plan, [&text[..at], &text[at..]]), whole, "at {at} of {text}");
    }
    whole
}

#[derive(Debug, Default, PartialEq)]
pub struct Said {
    pub reasoning: String,
    pub text: String,
    /// Names and arguments.
    pub calls: Vec<(String, String)>,
}

impl From<Parts> for Said {
    fn from(Parts { reasoning, text, calls, .. }: Parts) -> Self {
        Self { reasoning, text, calls: calls.into_iter().map(|call| (call.name.unwrap(), call.arguments)).collect() }
    }
}

impl Said {
    #[track_caller]
    pub fn values(&self) -> Vec<(String, Value)> {
        self.calls.iter().map(|(name, json)| (name.clone(), serde_json::from_str(json).expect(json))).collect()
    }
}
