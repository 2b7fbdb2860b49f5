//! The filters, tests and functions of Jinja that MiniJinja lacks, or has otherwise.

use std::sync::Arc;

use minijinja::{
    Environment, Error, State, Value, filters,
    value::{Enumerator, Kwargs, Object, ObjectRepr, Rest, ValueKind, ValueOrKwargs},
};
use minijinja_contrib::globals;

use super::{
    arguments::{bind, flag, integer},
    invalid, methods,
    notation::{indentation, to_json, to_text},
};

type Filter = fn(&mut State, &Value, &[Value]) -> Result<Value, Error>;

const FILTERS: [(&str, Filter); 18] = [
    ("string", |_, value, _| to_text(value)),
    ("tojson", |_, value, args| to_json(value, args)),
    ("trim", |state, value, args| methods::call(state, &to_text(value)?, "strip", args)),
    ("center", |state, value, args| {
        let [width] = bind(args, ["width"])?;
        methods::call(state, &to_text(value)?, "center", &[width.unwrap_or(80.into())])
    }),
    ("default", default),
    ("d", default),
    ("escape", escape),
    ("e", escape),
    ("indent", indent),
    ("truncate", truncate),
    ("join", join),
    ("int", |state, value, args| or_zero(state, Value::from_function(filters::int), value, args, 0.into())),
    ("float", |state, value, args| or_zero(state, Value::from_function(filters::float), value, args, 0.0.into())),
    ("list", |state, value, _| list(state, value)),
    ("sort", |state, value, args| {
        filters::sort(state, value.clone(), by_name(args, ["reverse", "case_sensitive", "attribute"])?)
    }),
    ("dictsort", |_, value, args| filters::dictsort(value, by_name(args, ["case_sensitive", "by", "reverse"])?)),
    // The two that `source` writes into a template.
    ("_loop", |state, value, _| if value.kind() == ValueKind::Seq { Ok(value.clone()) } else { list(state, value) }),
    ("_percent", percent),
];

pub fn install(env: &mut Environment) {
    for (name, filter) in FILTERS {
        env.add_filter(name, move |state: &mut State, value: &Value, args: Rest<ValueOrKwargs>| {
            filter(state, value, &args.into_values())
        });
    }
    let generators = [
        ("map", Value::from_function(filters::map)),
        ("select", Value::from_function(filters::select)),
        ("reject", Value::from_function(filters::reject)),
        ("selectattr", Value::from_function(filters::selectattr)),
        ("rejectattr", Value::from_function(filters::rejectattr)),
        ("unique", Value::from_function(filters::unique)),
    ];
    for (name, filter) in generators {
        env.add_filter(name, move |state: &mut State, args: Rest<ValueOrKwargs>| {
            filter.call(state, &args.into_values()).map(|items| Value::from_object(Generator(items)))
        });
    }

    // In Python strings and dicts are sequences too, and None cannot be iterated.
    let is_iterable = |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
    };
    env.add_test("iterable", is_iterable);
    env.add_test("sequence", move |value: &Value| {
        is_iterable(value) && value.downcast_object_ref::<Generator>().is_none()
    });
    env.add_function("joiner", globals::joiner);
}

/// What `select` and its like give in Jinja. It has no length, and so is true even when it is empty.
#[derive(Debug)]
pub struct Generator(Value);

impl Object for Generator {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Iter(Box::new(self.0.try_iter().into_iter().flatten()))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        None
    }
}

/// For a filter that MiniJinja lets take its arguments only by name.
fn by_name<const N: usize>(args: &[Value], names: [&'static str; N]) -> Result<Kwargs, Error> {
    Ok(names.into_iter().zip(bind(args, names)?).filter_map(|(name, value)| Some((name, value?))).collect())
}

/// A template that needs tools fails without them by looping over None, which MiniJinja would allow.
fn list(state: &State, value: &Value) -> Result<Value, Error> {
    if value.is_none() { Err(invalid("cannot loop over None")) } else { filters::list(state, value.clone()) }
}

fn default(_: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [default, if_false] = bind(args, ["default_value", "boolean"])?;
    let is_missing = value.is_undefined() || flag(if_false) && !value.is_true();
    Ok(if is_missing { default.unwrap_or("".into()) } else { value.clone() })
}

/// What is not a number converts to zero, unless there is another default.
fn or_zero(state: &mut State, convert: Value, value: &Value, args: &[Value], zero: Value) -> Result<Value, Error> {
    let [default, base] = bind(args, ["default", "base"])?;
    let value = value.as_str().map_or_else(|| value.clone(), |text| text.trim().into());
    let args: Vec<_> = [value, default.unwrap_or(zero)].into_iter().chain(base).collect();
    convert.call(state, &args)
}

fn join(state: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [separator, attribute] = bind(args, ["d", "attribute"])?;
    let mut items = list(state, value)?;
    if let Some(attribute) = attribute {
        items = state.apply_filter("map", &[items, Kwargs::from_iter([("attribute", attribute)]).into()])?;
    }
    let texts = items.try_iter()?.map(|item| to_text(&item)).collect::<Result<Value, _>>()?;
    methods::call(state, &to_text(&separator.unwrap_or_default())?, "join", &[texts])
}

/// With the entities of MarkupSafe.
fn escape(state: &mut State, value: &Value, _: &[Value]) -> Result<Value, Error> {
    if value.is_safe() {
        return Ok(value.clone());
    }
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&#34;"), ("'", "&#39;")];
    let text = entities.into_iter().try_fold(to_text(value)?, |text, (from, to)| {
        methods::call(state, &text, "replace", &[from.into(), to.into()])
    })?;
    Ok(Value::from_safe_string(text.to_string()))
}

fn indent(state: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [width, first, blank] = bind(args, ["width", "first", "blank"])?;
    let (indent, first, blank) = (indentation(width.unwrap_or(4.into()))?, flag(first), flag(blank));
    // The added break makes a line of what follows the text's last one, so that one is kept.
    let text = format!("{}\n", to_text(value)?);
    let mut lines = Vec::new();
    for (index, (line, _)) in methods::lines(&text).enumerate() {
        state.consume_fuel(indent.len() as u64)?;
        let is_indented = if index == 0 { first } else { blank || !line.is_empty() };
        lines.push([if is_indented { &indent } else { "" }, line].concat());
    }
    Ok(lines.join("\n").into())
}

fn truncate(_: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [length, cut_words, end, leeway] = bind(args, ["length", "killwords", "end", "leeway"])?;
    let (length, leeway) = (integer(length)?.unwrap_or(255), integer(leeway)?.unwrap_or(5));
    let (text, end) = (to_text(value)?.to_string(), end.map_or("...".into(), |end| end.to_string()));
    if text.chars().count() as i64 <= length.saturating_add(leeway) {
        return Ok(text.into());
    }
    let room = usize::try_from(length).ok().and_then(|length| length.checked_sub(end.chars().count()));
    let kept: String = text.chars().take(room.ok_or_else(|| invalid("truncate has no room for its end"))?).collect();
    let whole_words = kept.rsplit_once(' ').filter(|_| !flag(cut_words));
    Ok([whole_words.map_or(&kept[..], |(words, _)| words), &end].concat().into())
}

/// `format % values`.
fn percent(state: &mut State, format: &Value, args: &[Value]) -> Result<Value, Error> {
    let values = match args {
        [tuple] if tuple.is_tuple() => tuple.try_iter()?.collect(),
        _ => args.to_vec(),
    };
    state.apply_filter("format", &[std::slice::from_ref(format), &values[..]].concat())
}
