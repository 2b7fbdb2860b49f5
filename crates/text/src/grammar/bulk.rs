//! How large a schema becomes when keywords that apply together are merged into one. llguidance copies subschemas to do
//! that, so a few lines that each use the one before twice could take all memory.

use std::num::Saturating;

use serde_json::Value;

/// The keywords whose subschemas are merged with the rest of their schema.
const MERGED: [&str; 7] = ["$ref", "allOf", "anyOf", "oneOf", "enum", "const", "patternProperties"];

/// A part of a schema takes about as much memory as this much text.
const PART_BYTES: usize = 200;

#[derive(Clone, Copy, Default)]
struct Bulk {
    parts: Saturating<usize>,
    /// How many further copies it makes of what it is merged with.
    copies: Saturating<usize>,
}

impl Bulk {
    fn of_text(bytes: usize) -> Self {
        Self { parts: Saturating(1 + bytes / PART_BYTES), copies: Saturating(0) }
    }

    fn beside(self, other: Self) -> Self {
        Self { parts: self.parts + other.parts, copies: self.copies + other.copies }
    }

    fn or(self, other: Self) -> Self {
        self.beside(other).beside(Self { parts: Saturating(0), copies: Saturating(1) })
    }

    /// It applies to any number of items or properties, and so is copied for each that the other side names.
    fn spread(self) -> Self {
        Self { copies: self.copies + self.parts, ..self }
    }

    fn merged(self, other: Self) -> Self {
        let parts = self.parts * other.copies + other.parts * self.copies;
        self.beside(other).beside(Self { parts, copies: self.copies * other.copies })
    }
}

/// An estimate from above, for the definitions that [`prepare`](super::schema::prepare) has numbered.
pub(super) fn merged_parts(definitions: &[Value]) -> usize {
    let mut scale = Scale { definitions, inlined: vec![None; definitions.len()] };
    definitions.iter().map(|schema| scale.weigh(schema, false).parts).sum::<Saturating<usize>>().0
}

struct Scale<'a> {
    definitions: &'a [Value],
    inlined: Vec<Option<Bulk>>,
}

impl Scale<'_> {
    /// A reference is replaced by its target only where it `is_merged` with something.
    fn weigh(&mut self, schema: &Value, is_merged: bool) -> Bulk {
        let Some(keywords) = schema.as_object() else { return Bulk::default() };
        let sides = keywords.keys().filter(|keyword| MERGED.contains(&keyword.as_str())).count();
        let is_merged = is_merged || keywords.contains_key("allOf") || sides > 0 && keywords.len() > 1;
        let (mut own, mut others) = (Bulk::of_text(0), Bulk::default());
        for (keyword, value) in keywords {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
            let named = value.as_object().into_iter().flatten();
            let mut weigh = |schema| self.weigh(schema, is_merged);
            let bulk = match keyword.as_str() {
                "$ref" if is_merged => Some(self.inline(value)),
                "allOf" => items.map(weigh).reduce(Bulk::merged),
                "anyOf" | "oneOf" => items.map(weigh).reduce(Bulk::or),
                "enum" => items.map(literal).reduce(Bulk::or),
                "properties" => {
                    named.map(|(name, schema)| weigh(schema).beside(Bulk::of_text(name.len()))).reduce(Bulk::beside)
                }
                "patternProperties" => named.map(|(_, schema)| weigh(schema).spread()).reduce(Bulk::beside),
                "prefixItems" => items.map(weigh).reduce(Bulk::beside),
                "items" | "additionalProperties" => Some(weigh(value).spread()),
                "const" | "required" | "pattern" => Some(literal(value)),
                "type" => items.map(|_| Bulk::default()).reduce(Bulk::or),
                _ => None,
            };
            match bulk {
                Some(bulk) if MERGED.contains(&keyword.as_str()) => others = others.merged(bulk),
                Some(bulk) => own = own.beside(bulk),
                None => {}
            }
        }
        own.merged(others)
    }

    fn inline(&mut self, reference: &Value) -> Bulk {
        let number = reference.as_str().and_then(|path| path.rsplit('/').next()?.parse().ok());
        let number: usize = number.expect("references are numbered");
        if let Some(known) = self.inlined[number] {
            return known;
        }
        // A cycle is not followed.
        self.inlined[number] = Some(Bulk::of_text(0));
        let bulk = self.weigh(&self.definitions[number], true);
        *self.inlined[number].insert(bulk)
    }
}

fn literal(value: &Value) -> Bulk {
    let one = Bulk::of_text(value.as_str().map_or(0, str::len));
    let named = value.as_object().into_iter().flatten().map(|(name, v)| literal(v).beside(Bulk::of_text(name.len())));
    named.chain(value.as_array().into_iter().flatten().map(literal)).fold(one, Bulk::beside)
}
