//! The tools of a response, as plain functions: those in a namespace get longer names, and a custom one takes a string.

use std::{collections::HashMap, mem};

use blueshift::openai::{Field, Fields};
use serde_json::{Value, json};

use crate::dialect::Result;

const OWN_KINDS: &str = "function, custom or namespace; no tool is built in";

/// What the client calls a function.
#[derive(Clone, Default)]
pub struct Origin {
    pub name: String,
    pub namespace: Option<String>,
    pub is_custom: bool,
}

#[derive(Default)]
pub struct Tools {
    functions: Vec<Value>,
    /// The type of a built-in tool that was offered.
    left_out: Option<Field>,
    /// By the name that the model knows.
    pub origins: HashMap<String, Origin>,
}

fn flat_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.into(), |space| format!("{}__{name}", space.trim_end_matches('_')))
}

/// The name by which the model knows the tool of a call or a choice.
pub fn named(fields: &mut Fields) -> Result<String> {
    Ok(flat_name(fields.string("namespace")?.as_deref(), &fields.need("name")?.string()?))
}

impl Tools {
    pub fn add(&mut self, tool: Field, namespace: Option<&str>) -> Result<()> {
        let mut tool = tool.object()?;
        let kind = tool.need("type")?;
        let is_custom = match kind.value.as_str() {
            Some("function") => false,
            Some("custom") => true,
            Some("namespace") if namespace.is_none() => {
                let name = tool.need("name")?.string()?;
                return tool.list("tools")?.try_for_each(|inner| self.add(inner, Some(&name)));
            }
            Some("web_search" | "image_generation") => {
                self.left_out = Some(kind);
                return Ok(());
            }
            _ => return Err(kind.invalid(OWN_KINDS)),
        };
        let name = tool.need("name")?.string()?;
        let parameters = match is_custom {
            true => Some(string_input(tool.object("format")?)?),
            false => tool.take("parameters").map(|schema| schema.value),
        };
        let (flat, description) = (flat_name(namespace, &name), tool.string("description")?);
        self.functions
            .push(json!({ "function": { "name": flat, "description": description, "parameters": parameters } }));
        self.origins.insert(flat, Origin { name, namespace: namespace.map(String::from), is_custom });
        Ok(())
    }

    /// Codex adds built-in tools to its own unasked, and works without them. A request that has no others relies on them.
    pub fn take_functions(&mut self) -> Result<Vec<Value>> {
        match self.left_out.take() {
            Some(kind) if self.functions.is_empty() => Err(kind.invalid(OWN_KINDS)),
            _ => Ok(mem::take(&mut self.functions)),
        }
    }
}

/// The model is shown the grammar of the input, but is not held to it.
fn string_input(mut format: Fields) -> Result<Value> {
    let mut input = json!({ "type": "string" });
    if format.one_of("type", &["text", "grammar"])? == Some("grammar") {
        let (syntax, grammar) = (format.need("syntax")?.string()?, format.need("definition")?.string()?);
        input["description"] = format!("Text that fits this grammar ({syntax}):\n{grammar}").into();
    }
    let properties = json!({ "input": input });
    Ok(json!({ "type": "object", "properties": properties, "required": ["input"], "additionalProperties": false }))
}

pub fn choice(choice: Field) -> Result<Value> {
    let function = |fields: &mut Fields| Ok(json!({ "function": { "name": named(fields)? } }));
    if choice.value.is_string() {
        return Ok(choice.value);
    }
    let mut choice = choice.object()?;
    if choice.need("type")?.one_of(&["function", "custom", "allowed_tools"])? != "allowed_tools" {
        return function(&mut choice);
    }
    let tools = choice.need("tools")?.list()?.map(|tool| function(&mut tool.object()?)).collect::<Result<Value>>()?;
    Ok(json!({ "type": "allowed_tools", "allowed_tools": { "mode": choice.need("mode")?.value, "tools": tools } }))
}
