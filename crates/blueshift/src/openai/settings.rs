//! The fields that both routes share: how tokens are drawn, and where a reply ends.

use super::{Field, Fields, Result};
use crate::{Constraint, Options};

const MOST_STOPS: usize = 32;
const MOST_STOP_BYTES: usize = 1024;

pub fn read(body: &mut Fields) -> Result<Options> {
    let mut options = Options::new();
    options.temperature = body.number("temperature", 0, 2)?;
    options.top_p = body.number("top_p", 0, 1)?;
    options.min_p = body.number("min_p", 0, 1)?;
    options.presence_penalty = body.number("presence_penalty", -2, 2)?;
    options.frequency_penalty = body.number("frequency_penalty", -2, 2)?;
    options.repetition_penalty = body.number("repetition_penalty", 0, 100)?;
    options.repetition_penalty_window = body.count("repetition_penalty_window", 0, usize::MAX)?;
    options.ignore_eos = body.flag("ignore_eos")? == Some(true);
    if let Some(top_k) = body.take("top_k") {
        // Some clients turn it off with -1.
        options.top_k = Some(if top_k.value == -1 { 0 } else { top_k.count(0, i32::MAX as usize)? as u32 });
    }
    if let Some(seed) = body.take("seed") {
        let bits = seed.value.as_u64().or(seed.value.as_i64().map(i64::cast_unsigned));
        options.seed = Some(bits.ok_or_else(|| seed.invalid("a whole number of at most 64 bits"))?);
    }
    for (id, bias) in body.object("logit_bias")?.rest() {
        let id = id.parse().map_err(|_| bias.unsupported("each key must be a token id"))?;
        options.logit_bias.insert(id, bias.number(-100, 100)?);
    }
    match body.take("stop") {
        Some(one) if one.value.is_string() => options.stop_strings.push(stop(one)?),
        Some(many) => options.stop_strings = many.stops()?,
        None => {}
    }
    options.stop_tokens = body.take("stop_token_ids").map(Field::stop_ids).transpose()?.unwrap_or_default();
    if let Some(format) = body.take("response_format") {
        options.constraint = constraint(format.object()?)?;
    }
    Ok(options)
}

impl Field {
    /// A list of stop strings.
    pub fn stops(self) -> Result<Vec<String>> {
        self.few()?.list()?.map(stop).collect()
    }

    fn stop_ids(self) -> Result<Vec<u32>> {
        self.few()?.ids()
    }

    fn few(self) -> Result<Self> {
        if self.value.as_array().is_some_and(|stops| stops.len() > MOST_STOPS) {
            return Err(self.invalid(&format!("a list of at most {MOST_STOPS}")));
        }
        Ok(self)
    }
}

fn stop(field: Field) -> Result<String> {
    match field.value.as_str().map(str::len) {
        Some(1..=MOST_STOP_BYTES) => field.string(),
        _ => Err(field.invalid(&format!("a string of 1 to {MOST_STOP_BYTES} bytes"))),
    }
}

fn constraint(mut format: Fields) -> Result<Option<Constraint>> {
    let constraint = match format.need("type")?.one_of(&["text", "json_object", "json_schema", "grammar"])? {
        "text" => None,
        "json_object" => Some(Constraint::JsonObject),
        "json_schema" => {
            let mut named = format.need("json_schema")?.object()?;
            let schema = named.take("schema").map(|schema| schema.value);
            named.ignore(&["name", "description", "strict"]);
            named.finish()?;
            Some(schema.map_or(Constraint::JsonObject, Constraint::JsonSchema))
        }
        _ => {
            let mut grammar = format.need("grammar")?.object()?;
            let source = grammar.need("definition")?.string()?;
            let is_regex = grammar.need("syntax")?.one_of(&["lark", "regex"])? == "regex";
            grammar.finish()?;
            Some(if is_regex { Constraint::Regex(source) } else { Constraint::Lark(source) })
        }
    };
    format.finish().map(|()| constraint)
}

/// The options of a request, and those of `base` where it has none.
pub fn over(own: &Options, base: &Options) -> Options {
    // A preset has none of these, so `Options::over` leaves them out.
    let mut all = own.over(base);
    all.logit_bias = base.logit_bias.iter().chain(&own.logit_bias).map(|(&id, &bias)| (id, bias)).collect();
    all.constraint = all.constraint.or_else(|| base.constraint.clone());
    all.ignore_eos |= base.ignore_eos;
    (all.adapter, all.draft) = (base.adapter.clone(), base.draft.clone());
    all
}
