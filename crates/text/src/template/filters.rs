//! The filters, tests and functions of Jinja that MiniJinja lacks, or has otherwise.

use std::{slice, sync::Arc};

use minijinja::{
    Environment, Error, State, Value, filters, functions,
    value::{Enumerator, Kwargs, Object, ObjectRepr, Rest, ValueKind, ValueOrKwargs},
};
use minijinja_contrib::globals;

use super::{
    arguments::{bind, flag, integer},
    fuel, invalid, methods,
    notation::{indentation, to_json, to_text},
};

type Filter = fn(&mut State, &Value, &[Value]) -> Result<Value, Error>;

const FILTERS: [(&str, Filter); 20] = [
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
    ("format", format),
    ("sort", |state, value, args| {
        read_for_each(state, value, args)?;
        filters::sort(state, value.clone(), by_name(args, ["reverse", "case_sensitive", "attribute"])?)
    }),
    ("dictsort", |_, value, args| filters::dictsort(value, by_name(args, ["case_sensitive", "by", "reverse"])?)),
    // Those that `source` writes into a template.
    ("_read", |state, value, _| match value.kind() {
        // MiniJinja takes its fuel.
        ValueKind::String => Ok(value.clone()),
        _ => fuel::read(state, slice::from_ref(value), 1).map(|()| value.clone()),
    }),
    ("_loop", |state, value, _| if value.kind() == ValueKind::Seq { Ok(value.clone()) } else { list(state, value) }),
    ("_percent", percent),
];

pub fn install(env: &mut Environment) {
    for (name, filter) in FILTERS {
        env.add_filter(name, move |state: &mut State, value: &Value, args: Rest<ValueOrKwargs>| {
            filter(state, value, &args.into_values())
        });
    }
    let walks = [
        ("map", Value::from_function(filters::map), true),
        ("select", Value::from_function(filters::select), true),
        ("reject", Value::from_function(filters::reject), true),
        ("selectattr", Value::from_function(filters::selectattr), true),
        ("rejectattr", Value::from_function(filters::rejectattr), true),
        ("unique", Value::from_function(filters::unique), true),
        ("groupby", Value::from_function(filters::groupby), false),
        ("min", Value::from_function(filters::min), false),
        ("max", Value::from_function(filters::max), false),
        ("sum", Value::from_function(filters::sum), false),
    ];
    for (name, filter, is_generator) in walks {
        env.add_filter(name, move |state: &mut State, args: Rest<ValueOrKwargs>| {
            let args = args.into_values();
            if let [items, own @ ..] = &args[..] {
                read_for_each(state, items, own)?;
                // A sum of lists or strings is copied for each of them.
                if name == "sum" && bind(own, ["attribute", "start"])?[1].as_ref().is_some_and(|it| !it.is_number()) {
                    read_for_each(state, items, slice::from_ref(items))?;
                }
            }
            let result = filter.call(state, &args)?;
            Ok::<_, Error>(if is_generator { Value::from_object(Generator(result)) } else { result })
        });
    }
    for (name, function) in
        [("dict", Value::from_function(functions::dict)), ("namespace", Value::from_function(functions::namespace))]
    {
        env.add_function(name, move |state: &mut State, args: Rest<ValueOrKwargs>| {
            let args = args.into_values();
            fuel::keep(state, &args)?;
            function.call(state, &args)
        });
    }
    env.add_function("joiner", |separator: Option<&str>| globals::joiner(separator.map(Value::from)));
    // Jinja has none of these, and fuel does not bound them.
    ["chain", "zip", "split", "lines"].into_iter().for_each(|name| env.remove_filter(name));
    env.remove_global("debug");

    // In Python strings and dicts are sequences too, and None cannot be iterated.
    let is_iterable = |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
    };
    env.add_test("iterable", is_iterable);
    env.add_test("sequence", move |value: &Value| {
        is_iterable(value) && value.downcast_object_ref::<Generator>().is_none()
    });
}

/// Pays for a filter that uses its arguments once for each item.
fn read_for_each(state: &State, items: &Value, args: &[Value]) -> Result<(), Error> {
    fuel::read(state, args, items.len().unwrap_or_else(|| items.try_iter().map_or(0, Iterator::count)))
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
        state.consume_fuel(1 + indent.len() as u64 / 16)?;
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

/// `text % values`.
fn percent(state: &mut State, text: &Value, args: &[Value]) -> Result<Value, Error> {
    match args {
        [tuple] if tuple.is_tuple() => format(state, text, &Vec::from_iter(tuple.try_iter()?)),
        _ => format(state, text, args),
    }
}

fn format(state: &mut State, text: &Value, args: &[Value]) -> Result<Value, Error> {
    // A field with a name can take one argument again and again.
    fuel::read(state, args, text.as_str().map_or(0, |text| text.matches("%(").count()) + 1)?;
    Value::from_function(filters::format).call(state, &[slice::from_ref(text), args].concat())
}
