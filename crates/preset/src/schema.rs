//! The table of keys as a JSON Schema, for editors. A file may be part of a preset, so no section requires a key.

use blueshift_formats::{Overrides, Stage, TraceCategory};
use serde_json::{Map, Value};

use crate::{
    keys::{Key, ROOT, Role, spelt_out},
    kind::{
        Kind::{self, *},
        PAGE_TOKENS, listed, selectors,
    },
};

/// The shape of a layer plan. Which keys suit an op, and which slots it may read, is left to `Plan::parse`.
const PLAN: Kind =
    Record(&[("steps", STEPS), ("overrides", List(&Record(&[("layers", LAYERS), ("steps", STEPS)], 2)))], 0);
const LAYERS: Kind = List(&Whole(i32::MIN as f64, u32::MAX as f64));
const TYPE: Kind = Choice(&["f16", "f32"]);
const STEPS: Kind = List(&Record(
    &[
        ("op", Choice(&["save", "load", "attention", "conv", "rmsnorm", "ffn", "residual_add", "cast", "noop"])),
        ("src", Text),
        ("dst", Text),
        ("name", Text),
        ("residual", Text),
        ("a", Text),
        ("b", Text),
        ("skipInputNorm", Flag),
        ("weight", Choice(&["input", "post_attn", "post_attention", "pre_ffn", "post_ffn"])),
        ("variant", Choice(&["auto", "dense", "moe"])),
        ("phase", Choice(&["prefill", "decode", "both"])),
        ("inputDtype", TYPE),
        ("outputDtype", TYPE),
        ("toDtype", TYPE),
        ("fromDtype", TYPE),
        ("probeStage", Kind::Stage),
    ],
    1,
));

/// The text of the JSON Schema of presets.
pub fn schema() -> String {
    let mut schema = object([("$schema", "http://json-schema.org/draft-07/schema#".into())]);
    schema["title"] = "A Blueshift preset".into();
    section(ROOT).as_object().into_iter().flatten().for_each(|(key, value)| schema[key] = value.clone());
    schema["definitions"] = object([("plan", nullable(of(PLAN)))]);
    let mut text = String::new();
    write(&schema, 0, &mut text);
    text + "\n"
}

fn section(keys: &[Key]) -> Value {
    let (names, roles) = spelt_out(keys);
    closed(names.into_iter().zip(roles).map(|(name, role)| {
        let mut schema = match role {
            Role::Section(keys) => section(keys),
            Role::Describes(kind) | Role::Sets(_, kind) | Role::Holds(kind) | Role::Tunes(kind) => of(kind),
        };
        if matches!(role, Role::Tunes(Any)) {
            schema["description"] = "Ignored: it only tunes Doppler.".into();
        }
        (name.into(), nullable(schema))
    }))
}

fn of(kind: Kind) -> Value {
    let typed = |name: &str| ("type", name.into());
    let choice = |values: Value| object([("enum", values)]);
    match kind {
        Any => object([]),
        Flag => object([typed("boolean")]),
        Text => object([typed("string")]),
        Number(least, most) => object([typed("number"), ("minimum", least.into()), ("maximum", most.into())]),
        Whole(least, most) => {
            object([typed("integer"), ("minimum", (least as i64).into()), ("maximum", (most as i64).into())])
        }
        Choice(known) => choice(known.into()),
        Only(list, why) => object([("enum", listed(list).into()), ("description", format!("No other: {why}.").into())]),
        PageSize => object([typed("integer"), ("minimum", PAGE_TOKENS.into()), ("multipleOf", PAGE_TOKENS.into())]),
        Kind::Stage => choice(Stage::ALL.iter().map(|stage| stage.name()).collect()),
        Category => choice(TraceCategory::ALL.iter().map(|category| category.name()).collect()),
        Selector => choice(selectors().into_iter().flat_map(|name| [name.into(), format!("-{name}")]).collect()),
        List(item) => object([typed("array"), ("items", of(*item))]),
        Record(fields, required) => {
            let field = |(index, &(name, kind)): (usize, &(&str, Kind))| {
                (name.into(), if index < required { of(kind) } else { nullable(of(kind)) })
            };
            let mut schema = closed(fields.iter().enumerate().map(field));
            if required > 0 {
                schema["required"] = fields[..required].iter().map(|&(name, _)| name).collect();
            }
            schema
        }
        Either(kinds, _) => object([("anyOf", kinds.iter().copied().map(of).collect())]),
        Plan => object([("$ref", "#/definitions/plan".into())]),
        Kind::Overrides => {
            let any = |key: String| (key, of(Any));
            let section = |(name, keys): (String, Vec<String>)| (name, nullable(closed(keys.into_iter().map(any))));
            closed(Overrides::keys().into_iter().map(section).chain([("pipeline".into(), of(Plan))]))
        }
    }
}

/// `null` takes back what a parent has set.
fn nullable(mut schema: Value) -> Value {
    if let Some(name) = schema.get_mut("type") {
        *name = vec![name.take(), "null".into()].into();
    } else if let Some(Value::Array(kinds)) = schema.get_mut("anyOf") {
        kinds.push(object([("type", "null".into())]));
    } else if let Some(Value::Array(values)) = schema.get_mut("enum")
        && !values.contains(&Value::Null)
    {
        values.push(Value::Null);
    }
    schema
}

/// An object that has no other keys.
fn closed(properties: impl Iterator<Item = (String, Value)>) -> Value {
    let properties = Map::from_iter(properties).into();
    object([("type", "object".into()), ("additionalProperties", false.into()), ("properties", properties)])
}

fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::from_iter(fields)
}

/// Gives each key a line, where pretty-printing would give it six.
fn write(schema: &Value, depth: usize, text: &mut String) {
    match schema {
        Value::Object(members) if members.values().any(Value::is_object) => {
            for (index, (key, value)) in members.iter().enumerate() {
                *text += &format!("{}\n{}{key:?}: ", if index == 0 { '{' } else { ',' }, "  ".repeat(depth + 1));
                write(value, depth + 1, text);
            }
            *text += &format!("\n{}}}", "  ".repeat(depth));
        }
        _ => *text += &schema.to_string(),
    }
}
