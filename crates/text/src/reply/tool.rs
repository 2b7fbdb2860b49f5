//! A tool that may be called, and what its schema says of a value.

use serde_json::{Value, json};

use super::format::Format;
use crate::{Error, Result, grammar::UNSUPPORTED};

pub(super) const TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "null", "array", "object"];

/// A grammar has a bit for each property of an object that has been given.
pub(super) const MOST_PROPERTIES: usize = 64;

/// The keywords of JSON Schema that can make a value invalid, and that a grammar is written for in every notation.
const PLAIN: &str = "$ref anyOf const enum type properties required additionalProperties items minItems maxItems \
    minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf";

/// The others that are enforced. A value with one of these, or an [`UNSUPPORTED`] one, is written as JSON.
const INTRICATE: &str = "allOf format maxProperties minProperties oneOf pattern patternProperties prefixItems";

#[derive(Debug)]
pub(super) struct Tool {
    pub name: String,
    /// Of its arguments.
    pub schema: Value,
}

impl Tool {
    pub fn new(definition: &Value, format: &Format) -> Result<Self> {
        let function = definition.get("function").unwrap_or(definition);
        let refuse = |problem: String| Err(Error::Conversation(problem));
        let Some(name) = function["name"].as_str().filter(|name| !name.is_empty()) else {
            return refuse(
                r#"a tool has no name; write it as {"type": "function", "function": {"name": "..."}}"#.into(),
            );
        };
        if name.contains(|c: char| format.ends_name(c) || c.is_control() || c == '\\') {
            return refuse(format!("the tool {name:.80} cannot be called; name it with letters, digits, _ and -"));
        }
        let schema = match &function["parameters"] {
            Value::Object(keywords) if !keywords.is_empty() => keywords.clone().into(),
            Value::Object(_) | Value::Null => json!({"properties": {}}),
            _ => return refuse(format!("the parameters of the tool {name:.80} must be a JSON Schema, as an object")),
        };
        Ok(Self { name: name.into(), schema })
    }

    /// What a schema refers to.
    pub fn target(&self, schema: &Value) -> Option<&Value> {
        self.schema.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
    }

    /// The schema of all arguments, behind a reference if there is one.
    pub fn arguments(&self) -> &Value {
        self.target(&self.schema).filter(|_| !is_intricate(&self.schema)).unwrap_or(&self.schema)
    }

    /// The types that an argument may have, and whether a string there is in quotes, as all of JSON.
    pub fn types(&self, name: &str) -> (Vec<&'static str>, bool) {
        /// References may go round in a circle.
        const MOST_VISITS: usize = 256;

        let arguments = self.arguments();
        let mut open = vec![arguments["properties"].get(name).unwrap_or(&arguments["additionalProperties"])];
        let (mut types, mut is_quoted) = (Vec::new(), false);
        for _ in 0..MOST_VISITS {
            let Some(schema) = open.pop() else { break };
            is_quoted |= is_intricate(schema);
            let before = open.len();
            if schema["type"].is_null() {
                let lists = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|keyword| schema[keyword].as_array());
                open.extend(lists.flatten().chain(self.target(schema)));
            }
            if open.len() == before {
                let is_listed = |kind| listed(schema).is_none_or(|all| all.iter().any(|value| has_type(value, kind)));
                types.extend(TYPES.into_iter().filter(|&kind| allows(schema, kind) && is_listed(kind)));
            }
        }
        (types, is_quoted)
    }
}

/// The only values that a schema allows, if it lists them.
pub(super) fn listed(schema: &Value) -> Option<&[Value]> {
    schema.get("const").map(std::slice::from_ref).or(schema["enum"].as_array().map(Vec::as_slice))
}

/// Whether a schema's `type` has this one. A word that is no type, such as `dict`, says nothing.
pub(super) fn allows(schema: &Value, kind: &str) -> bool {
    match &schema["type"] {
        Value::Array(kinds) => kinds.iter().any(|own| own == kind),
        Value::String(own) => own == kind || !TYPES.contains(&own.as_str()),
        _ => true,
    }
}

pub(super) fn has_type(value: &Value, kind: &str) -> bool {
    match value {
        Value::Null => kind == "null",
        Value::Bool(_) => kind == "boolean",
        Value::Number(number) => kind == "number" || kind == "integer" && number.as_f64().is_some_and(|x| x % 1. == 0.),
        Value::String(_) => kind == "string",
        Value::Array(_) => kind == "array",
        Value::Object(_) => kind == "object",
    }
}

/// Whether only a whole implementation of JSON Schema can enforce a schema's own keywords.
pub(super) fn is_intricate(schema: &Value) -> bool {
    let count = |keywords: &str| keywords.split(' ').filter(|keyword| schema.get(keyword).is_some()).count();
    let others = count(PLAIN).saturating_sub(1);
    count(INTRICATE) + count(UNSUPPORTED) > 0
        || count("$ref anyOf") > 0 && others > 0
        || count("const enum") > 0 && others > count("type")
        || schema["items"].is_array()
        || *schema == false
        || names(schema).nth(MOST_PROPERTIES).is_some()
}

/// The properties that an object's schema names, the required ones first.
pub(super) fn names(schema: &Value) -> impl Iterator<Item = (&str, bool)> {
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let is_among = |names: &[Value], name: &str| names.iter().take(MOST_PROPERTIES + 1).any(|other| other == name);
    let once = required.iter().enumerate().filter_map(move |(index, name)| {
        name.as_str().filter(|name| !is_among(&required[..index], name)).map(|name| (name, true))
    });
    let properties = schema["properties"].as_object().into_iter().flatten();
    let optional = properties.filter(move |&(name, schema)| *schema != false && !is_among(required, name));
    once.chain(optional.map(|(name, _)| (name.as_str(), false)))
}
