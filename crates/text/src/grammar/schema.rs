//! Checks a JSON Schema, and rewrites it into the form that llguidance is given.
//!
//! Only keywords that it enforces are passed on. What is referred to moves into one numbered list, so that no
//! reference leaves the schema, and definitions that nothing uses do not count.

use std::{collections::HashMap, fmt::Write};

use serde_json::{Map, Value, json};

use super::{UNSUPPORTED, budget::Budget, bulk::merged_parts, scalars};
use crate::{Error, Result};

const MOST_DEPTH: usize = 64;

/// In one object. llguidance's work grows with their square.
const MOST_PROPERTIES: usize = 1000;

/// A `format` stands for a regular expression.
const FORMAT_PARTS: usize = 20;

/// Between two tokens of JSON: a space, or a new line with its indentation.
const WHITESPACE: &str = r" |\n[ \t]{0,40}";

pub(super) fn prepare(root: &Value, budget: &mut Budget) -> Result<Value> {
    let (targets, numbers) = (vec![("#".to_owned(), root)], HashMap::from([("#".to_owned(), 0)]));
    let mut walk = Walk { root, budget, targets, numbers, path: String::new(), guards_names: false };
    let mut definitions = Vec::new();
    while let Some((path, target)) = walk.targets.get(definitions.len()).cloned() {
        walk.path = path;
        definitions.push(walk.schema(target, 0)?);
    }
    walk.budget.spend_on_merging(merged_parts(&definitions))?;
    // With `\u` a name can be spelt in a second way, which would pass for another name and escape its schema.
    let options = json!({
        "whitespace_pattern": WHITESPACE,
        "json_allowed_escapes": if walk.guards_names { "nrbtf\\\"" } else { "nrbtf\\\"u" },
        "json_allow_general_unicode_escapes": !walk.guards_names,
    });
    let mut prepared = json!({"$ref": "#/$defs/0", "x-guidance": options});
    prepared["$defs"] = definitions.into();
    Ok(prepared)
}

struct Walk<'a> {
    root: &'a Value,
    budget: &'a mut Budget,
    /// What is referred to, with its pointer.
    targets: Vec<(String, &'a Value)>,
    numbers: HashMap<String, usize>,
    /// Points to the schema at hand.
    path: String,
    /// Whether some object has rules for certain names, and allows others.
    guards_names: bool,
}

impl<'a> Walk<'a> {
    fn refuse<T>(&self, problem: impl std::fmt::Display) -> Result<T> {
        Err(Error::grammar(format!("at {}, {problem}", self.path)))
    }

    fn schema(&mut self, schema: &'a Value, depth: usize) -> Result<Value> {
        self.budget.spend(1)?;
        let keywords = match schema {
            _ if depth > MOST_DEPTH => return self.refuse(format_args!("it is nested more than {MOST_DEPTH} deep")),
            Value::Bool(_) => return Ok(schema.clone()),
            Value::Object(_) if schema.get("not").is_some_and(allows_all) => return Ok(false.into()),
            Value::Object(keywords) => keywords,
            _ => return self.refuse("a schema must be an object or a boolean"),
        };
        self.check_object(schema)?;
        let mut kept = Map::new();
        for (keyword, value) in keywords {
            let (mut keyword, is_tuple) = (keyword.as_str(), schema["items"].is_array());
            let value = match keyword {
                "$ref" => self.reference(value)?,
                "properties" | "patternProperties" => self.named(keyword, value, depth)?,
                "allOf" | "anyOf" | "oneOf" | "prefixItems" => self.listed(keyword, value, depth)?,
                // Older drafts' names.
                "items" if is_tuple => self.listed(std::mem::replace(&mut keyword, "prefixItems"), value, depth)?,
                "additionalItems" if is_tuple => {
                    self.child(&[std::mem::replace(&mut keyword, "items")], value, depth)?
                }
                "items" | "additionalProperties" => self.child(&[keyword], value, depth)?,
                "type" | "const" | "enum" | "required" => self.literal(value, depth).map(|()| value.clone())?,
                "pattern" => self.budget.spend_on_regex(value.as_str().unwrap_or_default()).map(|()| value.clone())?,
                "format" => self.budget.spend(FORMAT_PARTS).map(|()| value.clone())?,
                "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" | "minimum"
                | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => value.clone(),
                "uniqueItems" if *value == false => continue,
                "propertyNames" if allows_all(value) || *value == json!({"type": "string"}) => continue,
                _ if UNSUPPORTED.split(' ').any(|name| name == keyword) => {
                    return self.refuse(format_args!("the keyword `{keyword}` is not supported; leave it out"));
                }
                _ => continue,
            };
            kept.insert(keyword.into(), value);
        }
        scalars::settle_numbers(&mut kept).or_else(|problem| self.refuse(problem))?;
        scalars::settle_format(&mut kept).or_else(|problem| self.refuse(problem))?;
        self.settle_union(schema, &mut kept)?;
        Ok(kept.into())
    }

    fn child(&mut self, steps: &[&str], schema: &'a Value, depth: usize) -> Result<Value> {
        let len = self.path.len();
        steps.iter().for_each(|step| _ = write!(self.path, "/{step}"));
        self.schema(schema, depth + 1).inspect(|_| self.path.truncate(len))
    }

    fn listed(&mut self, keyword: &str, value: &'a Value, depth: usize) -> Result<Value> {
        let Some(schemas) = value.as_array() else { return self.refuse(format_args!("`{keyword}` must be an array")) };
        (0..).zip(schemas).map(|(index, schema)| self.child(&[keyword, &index.to_string()], schema, depth)).collect()
    }

    fn named(&mut self, keyword: &str, value: &'a Value, depth: usize) -> Result<Value> {
        let Some(named) = value.as_object() else { return self.refuse(format_args!("`{keyword}` must be an object")) };
        if keyword == "patternProperties" {
            // Each pair is checked for overlap.
            self.budget.spend(named.len().saturating_mul(named.len()))?;
            named.keys().try_for_each(|pattern| self.budget.spend_on_regex(pattern))?;
        }
        named.iter().map(|(name, schema)| Ok((name, self.child(&[keyword, name], schema, depth)?))).collect()
    }

    fn literal(&mut self, value: &Value, depth: usize) -> Result<()> {
        if depth > MOST_DEPTH {
            return self.refuse(format_args!("it is nested more than {MOST_DEPTH} deep"));
        }
        self.check_properties(value.as_object().map_or(0, Map::len))?;
        scalars::check_exact(value.as_f64().unwrap_or_default()).or_else(|problem| self.refuse(problem))?;
        let mut parts =
            value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values));
        parts.try_for_each(|part| self.budget.spend(1).and_then(|()| self.literal(part, depth + 1)))
    }

    fn check_properties(&self, count: usize) -> Result<()> {
        if count > MOST_PROPERTIES {
            return self.refuse(format_args!("an object has more than {MOST_PROPERTIES} properties"));
        }
        Ok(())
    }

    fn check_object(&mut self, schema: &Value) -> Result<()> {
        let required = schema["required"].as_array().map_or(0, Vec::len);
        let named = schema["properties"].as_object().map_or(0, Map::len).max(required);
        self.check_properties(named)?;
        let is_open = schema["additionalProperties"] != false;
        self.guards_names |= is_open && (named > 0 || schema["patternProperties"].is_object());
        if schema.get("minProperties").or(schema.get("maxProperties")).is_some() {
            // The object is written out once for each optional property.
            self.budget.spend(named * (named - required))?;
        }
        if schema["minProperties"].as_u64().is_some_and(|least| least > required as u64 + 1) {
            // Nothing keeps a name from coming twice.
            return self.refuse("`minProperties` is supported only up to one more than the `required` ones");
        }
        Ok(())
    }

    fn resolve(&self, reference: &Value) -> Option<(String, &'a Value)> {
        let pointer = unescape(reference.as_str()?.strip_prefix('#')?)?;
        self.root.pointer(&pointer).map(|target| (format!("#{pointer}"), target))
    }

    fn reference(&mut self, reference: &Value) -> Result<Value> {
        let Some((pointer, target)) = self.resolve(reference) else {
            let remedy = "point into this schema, as \"#/$defs/Name\" does";
            return self.refuse(format_args!("the `$ref` {reference} leads nowhere, as nothing is fetched; {remedy}"));
        };
        let number = *self.numbers.entry(pointer).or_insert_with_key(|pointer| {
            self.targets.push((pointer.clone(), target));
            self.targets.len() - 1
        });
        Ok(format!("#/$defs/{number}").into())
    }

    /// llguidance takes `oneOf` if no value can fit two branches, but does not look behind references. So objects that
    /// differ in a tag become `anyOf` here. A tag with a default is optional, and without it a value could fit both.
    fn settle_union(&mut self, schema: &'a Value, kept: &mut Map<String, Value>) -> Result<()> {
        let Some(branches) = schema["oneOf"].as_array() else { return Ok(()) };
        let target = |branch: &'a Value| self.resolve(&branch["$ref"]).map_or(branch, |(_, target)| target);
        let objects: Vec<_> = branches.iter().map(target).collect();
        let tag = objects.first().and_then(|first| first["properties"].as_object()).and_then(|properties| {
            properties.keys().find(|&name| !kept.contains_key("anyOf") && is_tag(name, &objects))
        });
        let (Some(tag), Some(Value::Array(rewritten))) = (tag, kept.get_mut("oneOf")) else {
            // Each pair is checked for overlap.
            return self.budget.spend(branches.len().saturating_mul(branches.len()) / 100);
        };
        let mut rewritten = std::mem::take(rewritten);
        for (branch, object) in rewritten.iter_mut().zip(objects) {
            if !object["required"].as_array().is_some_and(|names| names.iter().any(|name| name == tag)) {
                *branch = json!({"allOf": [branch, {"required": [tag]}]});
            }
        }
        kept.shift_remove("oneOf");
        kept.insert("anyOf".into(), rewritten.into());
        Ok(())
    }
}

/// Whether each of some schemas is of an object, and allows strings in this property that no other does.
fn is_tag(name: &str, objects: &[&Value]) -> bool {
    let mut seen = std::collections::HashSet::new();
    objects.iter().all(|object| {
        let property = &object["properties"][name];
        let values = property["enum"].as_array().map_or(std::slice::from_ref(&property["const"]), Vec::as_slice);
        object["type"] == "object" && values.iter().all(|value| value.as_str().is_some_and(|text| seen.insert(text)))
    })
}

fn allows_all(schema: &Value) -> bool {
    *schema == true || schema.as_object().is_some_and(Map::is_empty)
}

/// Undoes the percent signs of a URI's fragment.
fn unescape(fragment: &str) -> Option<String> {
    let mut pieces = fragment.split('%');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}
