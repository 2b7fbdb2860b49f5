//! The grammar of a tool's arguments, from its schema, in any notation.
//!
//! Objects, lists and strings are spelt out here, since their notation differs, and since a model should be free to give
//! properties in any order. An object that lists properties takes no others unless it says so. Numbers, and values with
//! [intricate](is_intricate) schemas, are left to `%json`, which the parser reads in every notation.

use serde_json::{Value, json};

use super::{
    format::{GEMMA_QUOTE, Notation, XML_END, XML_KEY, XML_VALUE_END},
    lark::{Lark, either, text},
    tool::{MOST_PROPERTIES, TYPES, Tool, allows, has_type, is_intricate, listed, names},
};
use crate::{Error, Result};

const MOST_DEPTH: usize = 64;

/// Says whether a schema is to be enforced. If not, only its plain keywords are.
pub(super) type Vet<'a> = &'a mut dyn FnMut(&Tool, &Value) -> Result<bool>;

pub(super) struct Values<'a, 'b> {
    pub lark: &'a mut Lark<'b>,
    pub tool: &'a Tool,
    pub vet: Vet<'a>,
    /// Whether what no grammar can be written for is an error.
    pub is_strict: bool,
}

impl Values<'_, '_> {
    pub fn arguments(&mut self, notation: Notation) -> Result<String> {
        let schema = self.tool.arguments();
        if is_intricate(schema) || ["anyOf", "$ref", "enum", "const"].iter().any(|key| schema.get(key).is_some()) {
            if notation == Notation::Json
                && let Some(rule) = self.json(&json!({"allOf": [{"type": "object"}, schema]}))?
            {
                return Ok(rule);
            }
            if self.is_strict {
                return Err(Error::Grammar(format!(
                    "in this model's format the parameters of the tool {} can only be an object with up to \
                     {MOST_PROPERTIES} `properties`, and `required`",
                    self.tool.name
                )));
            }
        }
        self.object(schema, notation, 0)
    }

    /// JSON that is valid under a part of the tool's schema.
    fn json(&mut self, schema: &Value) -> Result<Option<String>> {
        const REFERENCE: &str = "\"$ref\":\"#";
        let mut schema = schema.clone();
        if schema.to_string().contains(REFERENCE) {
            let both = json!({"$defs": {"all": self.tool.schema, "part": schema}}).to_string();
            schema = serde_json::from_str(&both.replace(REFERENCE, "\"$ref\":\"#/$defs/all")).unwrap_or(json!({}));
            schema["$ref"] = "#/$defs/part".into();
        }
        let body = format!("%json {schema}");
        self.lark.spend(body.len())?;
        Ok((self.vet)(self.tool, &schema)?.then(|| self.lark.name('r', "", &body)))
    }

    /// JSON of one type, under those of a schema's keywords that are named.
    fn scalar(&mut self, schema: &Value, kind: &str, keywords: &[&str]) -> Result<String> {
        let bare = json!({"type": kind});
        let mut limited = bare.clone();
        keywords.iter().filter(|key| schema.get(key).is_some()).for_each(|&key| limited[key] = schema[key].clone());
        Ok(self.json(&limited)?.unwrap_or_else(|| self.lark.name('r', "", &format!("%json {bare}"))))
    }

    /// In XML it takes in the end of the parameter.
    fn value(&mut self, schema: &Value, notation: Notation, depth: usize) -> Result<String> {
        let target = self.tool.target(schema);
        let is_lost = schema.get("$ref").is_some() && target.is_none();
        if (is_intricate(schema) || is_lost || depth > MOST_DEPTH)
            && let Some(rule) = self.json(schema)?
        {
            return Ok(ended(rule, notation));
        }
        // These rules can lead back to themselves.
        let (key, schema) = match target {
            Some(target) if depth <= MOST_DEPTH => (format!("{} {}", self.tool.name, schema["$ref"]), target),
            _ if schema.is_object() && depth <= MOST_DEPTH => return self.plain(schema, notation, depth),
            _ => (String::new(), &Value::Null),
        };
        let (number, is_new) = self.lark.number(format!("{notation:?} {key}"));
        if is_new {
            let body = if schema.is_null() {
                self.plain(schema, notation, 1)
            } else {
                self.value(schema, notation, depth + 1)
            }?;
            self.lark.define(&format!("r{number}"), &body);
        }
        Ok(format!("r{number}"))
    }

    fn plain(&mut self, schema: &Value, notation: Notation, depth: usize) -> Result<String> {
        let kinds = Vec::from_iter(TYPES.into_iter().filter(|kind| allows(schema, kind)));
        let branches = ["anyOf", "oneOf"].iter().find_map(|&keyword| schema[keyword].as_array());
        let choices: Vec<_> = if let Some(values) = listed(schema) {
            let allowed = values.iter().filter(|value| kinds.iter().any(|kind| has_type(value, kind)));
            allowed.map(|value| self.constant(value, notation)).collect()
        } else if let Some(branches) = branches.filter(|_| schema.get("type").is_none()) {
            branches.iter().map(|branch| self.value(branch, notation, depth + 1)).collect::<Result<_>>()?
        } else {
            let distinct = kinds.iter().filter(|&&kind| kind != "integer" || !kinds.contains(&"number"));
            distinct.map(|kind| self.typed(schema, kind, notation, depth)).collect::<Result<_>>()?
        };
        if !choices.is_empty() {
            return Ok(self.lark.name('r', "", &choices.join(" | ")));
        }
        match self.json(schema)? {
            Some(rule) => Ok(ended(rule, notation)),
            None => self.value(&Value::Null, notation, depth),
        }
    }

    fn typed(&mut self, schema: &Value, kind: &str, notation: Notation, depth: usize) -> Result<String> {
        const BOUNDS: [&str; 5] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
        let inner = if notation == Notation::Xml { Notation::Json } else { notation };
        Ok(match kind {
            "string" => self.string(schema, notation)?,
            "boolean" => either([true, false].map(|flag| self.constant(&flag.into(), notation))),
            "null" => self.constant(&Value::Null, notation),
            "array" => ended(self.array(schema, inner, depth + 1)?, notation),
            "object" => ended(self.object(schema, inner, depth + 1)?, notation),
            _ => ended(self.scalar(schema, kind, &BOUNDS)?, notation),
        })
    }

    fn constant(&self, value: &Value, notation: Notation) -> String {
        let (own, json) = (notation.write(value), Notation::Json.write(value));
        match (value, notation) {
            (Value::String(_), Notation::Xml) => text(&(own + XML_VALUE_END)),
            (Value::Array(_) | Value::Object(_), Notation::Gemma) => text(&json),
            (Value::String(string), Notation::Gemma) => {
                format!("{0} {1} {0}", self.lark.pattern(GEMMA_QUOTE), text(string))
            }
            (Value::String(string), Notation::Python) if !string.contains(['\'', '\\']) => {
                either([text(&json), text(&format!("'{string}'"))])
            }
            // Its template prints it as Python does.
            (Value::Null, Notation::Gemma) => either([text("None"), text(&json)]),
            _ if own != json => ended(either([text(&own), text(&json)]), notation),
            _ => ended(text(&json), notation),
        }
    }

    fn string(&mut self, schema: &Value, notation: Notation) -> Result<String> {
        let (least, most) = limits(schema, "minLength", "maxLength");
        let count = format!("{{{least},{}}}", most.map_or(String::new(), |most| most.to_string()));
        let raw = format!("/(?s:.){count}/");
        Ok(match notation {
            // An empty one needs no line of its own, as the parser has it too.
            Notation::Xml if least == 0 => self.lark.until(&format!(r#"({raw} "\n")?"#), XML_VALUE_END.trim_start()),
            Notation::Xml => self.lark.until(&raw, XML_VALUE_END),
            Notation::Gemma => format!("{} {}", self.lark.pattern(GEMMA_QUOTE), self.lark.until(&raw, GEMMA_QUOTE)),
            Notation::Json => self.scalar(schema, "string", &["minLength", "maxLength"])?,
            Notation::Python => either([
                self.string(schema, Notation::Json)?,
                format!(r#"/'([^'\\]|\\(['"\\nrt]|x[0-9a-f]{{2}})){count}'/"#),
            ]),
        })
    }

    fn array(&mut self, schema: &Value, notation: Notation, depth: usize) -> Result<String> {
        let (least, most) = limits(schema, "minItems", "maxItems");
        let item = self.value(&schema["items"], notation, depth)?;
        let more = |most: String| format!(r#"{item} ("," WS? {item}){{{},{most}}}"#, least.saturating_sub(1));
        let items = match most {
            Some(0) => text(""),
            Some(1) => item.clone(),
            Some(most) => more((most - 1).to_string()),
            None => more(String::new()),
        };
        Ok(format!(r#""[" WS? ({items} WS?){} "]""#, if least == 0 { "?" } else { "" }))
    }

    /// The rules carry a bit for each property that has been given.
    fn object(&mut self, schema: &Value, notation: Notation, depth: usize) -> Result<String> {
        let is_bare = notation == Notation::Gemma || depth == 0 && notation != Notation::Json;
        let xml_end = format!("~{XML_END}");
        let [open, before, after, comma, close] = match notation {
            Notation::Xml => ["", XML_KEY, "", "~", &xml_end],
            Notation::Python if depth == 0 => ["(~", "", "=", ",~", "~)"],
            _ => ["{~", "", ":~", ",~", "~}"],
        }
        .map(|pattern| self.lark.pattern(pattern));
        let after = if notation == Notation::Xml { text(">\n") } else { after };
        let key = |name: &str| {
            let is_word = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.$".contains(c));
            match notation {
                _ if is_bare && (is_word || notation == Notation::Xml) => text(name),
                Notation::Python if is_word => {
                    either([format!("\"{name}\""), format!("'{name}'")].map(|key| text(&key)))
                }
                _ => text(&Value::from(name).to_string()),
            }
        };

        let mut named = Vec::from_iter(names(schema).take(MOST_PROPERTIES + 1));
        let others = &schema["additionalProperties"];
        let mut is_open = if others.is_null() { schema.get("properties").is_none() } else { *others != false };
        if named.len() > MOST_PROPERTIES {
            (named, is_open) = (Vec::new(), true);
        }
        let other = self.value(others.as_object().map_or(&Value::Null, |_| others), notation, depth + 1)?;
        let mut members = Vec::new();
        for &(name, _) in &named {
            let own = schema["properties"].get(name).map(|own| self.value(own, notation, depth + 1)).transpose()?;
            members.push(format!("{before} {} {after} {}", key(name), own.as_ref().unwrap_or(&other)));
        }
        let free = is_open.then(|| {
            let any = match notation {
                _ if is_bare => "/[A-Za-z_][-.0-9A-Za-z_]*/",
                Notation::Python => r#"/"[^"\\\x00-\x1f]*"|'[^'\\]*'/"#,
                _ => r#"/"[^"\\\x00-\x1f]*"/"#,
            };
            let taken = named.iter().map(|&(name, _)| format!(" & ~{}", key(name)));
            format!(
                "{before} {} {after} {other}",
                self.lark.name('K', "", &(any.to_owned() + &String::from_iter(taken)))
            )
        });
        if named.is_empty() {
            let members = free.map_or(String::new(), |free| format!("({free} ({comma} {free})*)?"));
            return Ok(format!("{open} {members} {close}"));
        }

        let required = named.iter().filter(|&&(_, is_required)| is_required).count();
        let (n, is_new) = self.lark.number(format!("{required} {members:?} {free:?}"));
        if is_new {
            let next =
                (0..).zip(members).map(|(bit, member)| format!("{member} n{n}::set_bit({bit}) %if bit_clear({bit})"));
            self.lark.define(
                &format!("m{n}::_"),
                &Vec::from_iter(next.chain(free.map(|free| format!("{free} n{n}::_")))).join(" | "),
            );
            let has_room = if is_open { String::new() } else { format!("%if not(is_ones([0:{}]))", named.len()) };
            let is_whole = if required == 0 { String::new() } else { format!("%if is_ones([0:{required}])") };
            self.lark.define(&format!("n{n}::_"), &format!("{comma} m{n}::_ {has_room} | {close} {is_whole}"));
        }
        Ok(if required == 0 { format!("{open} (m{n}::0x0 | {close})") } else { format!("{open} m{n}::0x0") })
    }
}

fn ended(value: String, notation: Notation) -> String {
    if notation == Notation::Xml { format!("{value} {}", text(XML_VALUE_END)) } else { value }
}

/// The least and the most. No reply is long enough for a huge limit to matter.
fn limits(schema: &Value, least: &str, most: &str) -> (u64, Option<u64>) {
    let limit = |keyword| schema[keyword].as_f64().map(|limit| limit as u64);
    (limit(least).unwrap_or(0), limit(most).filter(|&most| most < 1 << 24))
}
