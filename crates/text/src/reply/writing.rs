//! Calls as a model would have written them, for a template that cannot.

use serde_json::{Map, Value};

use super::{
    format::{Format, GEMMA_QUOTE, Notation, XML_END, XML_KEY, XML_VALUE_END},
    pattern::spell,
};

impl Format {
    /// The text of some calls, each a name and its arguments.
    pub fn write<'a>(&self, calls: impl IntoIterator<Item = (&'a str, &'a Value)>) -> String {
        let mut text = spell(self.openings[0]);
        for (index, (name, arguments)) in calls.into_iter().enumerate() {
            text.extend([&spell(if index == 0 { self.head } else { self.joints[0] }), name, &spell(self.necks[0])]);
            text += &self.notation.arguments(arguments.as_object().unwrap_or(&Map::new()));
            text += &spell(self.tails[0]);
        }
        text + &spell(self.foot)
    }
}

impl Notation {
    fn arguments(self, arguments: &Map<String, Value>) -> String {
        let members = arguments.iter().map(|(key, value)| (key, self.write(value)));
        match self {
            Self::Json | Self::Gemma => self.write(&arguments.clone().into()),
            Self::Python => format!("({})", self.join(members.map(|(key, value)| format!("{key}={value}")))),
            Self::Xml => {
                members.map(|(key, value)| format!("{XML_KEY}{key}>\n{value}{XML_VALUE_END}\n")).collect::<String>()
                    + XML_END
            }
        }
    }

    /// One argument's value, spaced as templates do it.
    pub fn write(self, value: &Value) -> String {
        let inner = if self == Self::Xml { Self::Json } else { self };
        let member = |(key, value): (&String, &Value)| match self {
            Self::Gemma => format!("{key}:{}", inner.write(value)),
            _ => format!("{}: {}", Value::from(&key[..]), inner.write(value)),
        };
        match (value, self) {
            (Value::Array(items), _) => format!("[{}]", self.join(items.iter().map(|item| inner.write(item)))),
            (Value::Object(members), _) => format!("{{{}}}", self.join(members.iter().map(member))),
            (Value::String(text), Self::Xml) => text.clone(),
            (Value::String(text), Self::Gemma) => format!("{GEMMA_QUOTE}{text}{GEMMA_QUOTE}"),
            (Value::Bool(true), Self::Python | Self::Xml) => "True".into(),
            (Value::Bool(false), Self::Python | Self::Xml) => "False".into(),
            (Value::Null, Self::Python | Self::Xml) => "None".into(),
            _ => value.to_string(),
        }
    }

    fn join(self, items: impl Iterator<Item = String>) -> String {
        Vec::from_iter(items).join(if self == Self::Gemma { "," } else { ", " })
    }
}
