//! Grammars, and the guides that keep a reply within one by saying which tokens may come next.
//!
//! What is declared here takes only plain data, so that the maker of guides can live in another wasm module. The
//! `grammar` feature adds one, [`guide_maker`].

#[cfg(feature = "grammar")]
mod budget;
#[cfg(feature = "grammar")]
mod bulk;
#[cfg(feature = "grammar")]
mod complaint;
#[cfg(feature = "grammar")]
mod lark;
#[cfg(feature = "grammar")]
mod maker;
#[cfg(feature = "grammar")]
mod matching;
#[cfg(feature = "grammar")]
mod scalars;
#[cfg(feature = "grammar")]
mod schema;

use std::sync::Arc;

#[cfg(feature = "grammar")]
pub use maker::guide_maker;
use serde_json::Value;

use crate::{DecodeOptions, Result, Tokenizer, vocabulary::Kind};

/// Bit `id % 32` of word `id / 32` is set for each token that is allowed. Tokens beyond its end are not.
pub type Mask = Arc<[u32]>;

/// Begins a special token among the [`token_bytes`](Tokenizer::token_bytes). No text has this byte.
const SPECIAL: u8 = 0xff;

/// The keywords of JSON Schema that can make a value invalid, and are not enforced. Words that it does not define only
/// annotate.
pub(crate) const UNSUPPORTED: &str = "$dynamicRef $recursiveRef contains dependencies dependentRequired \
    dependentSchemas else if maxContains minContains not propertyNames then unevaluatedItems unevaluatedProperties \
    uniqueItems";

/// What the whole of a text must be.
#[derive(Clone, Debug, PartialEq)]
pub enum Grammar {
    /// JSON that is valid under this schema.
    JsonSchema(Value),
    /// A match of this regular expression.
    Regex(String),
    /// What the rule `start` gives, in llguidance's form of Lark. `<[7]>` is the token with the id 7, which is the only
    /// way to a special one. `%json` takes a schema, which is treated as [`JsonSchema`](Self::JsonSchema) is.
    Lark(String),
}

impl Grammar {
    /// The same, as one item of a rule in a larger Lark grammar. It shares no name with that.
    pub fn to_lark(&self) -> String {
        match self {
            Self::JsonSchema(schema) => format!("%json {schema}"),
            Self::Lark(source) => format!("%lark {{\n{source}\n}}"),
            Self::Regex(pattern) => {
                let (mut item, mut is_escaped) = (String::from("/"), false);
                for character in pattern.chars() {
                    if character == '/' && !is_escaped {
                        item.push('\\');
                    }
                    item.push(character);
                    is_escaped = character == '\\' && !is_escaped;
                }
                // A stray backslash must stay an error, and not hide the closing slash. `//` would begin a comment.
                item + if is_escaped {
                    "q/"
                } else if pattern.is_empty() {
                    "()/"
                } else {
                    "/"
                }
            }
        }
    }
}

/// Follows one reply. After an error, or once it is done, it is asked nothing more.
pub trait Guide: Send {
    /// The tokens that may come next. With `None` it is dormant: any may, and a device can run ahead of it.
    fn mask(&mut self) -> Result<Option<Mask>>;

    /// Takes the next token, which its mask allowed.
    fn push(&mut self, id: u32) -> Result<()>;

    /// Whether the reply is whole, and nothing may follow.
    fn is_done(&self) -> bool;
}

/// How a guided text begins and ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edges {
    /// A space at the start is no part of the text. See [`Tokenizer::strips_space`].
    pub strips_space: bool,
    /// The tokens that end a reply. They are allowed where the grammar may end, and a special one also where it is named.
    pub end_tokens: Vec<u32>,
}

/// Compiles grammars for one vocabulary.
pub trait GuideMaker: Send + Sync {
    /// A guide at the start of a text. It refuses a grammar that is wrong or too large, or allows no token.
    fn guide(&self, grammar: &Grammar, edges: &Edges) -> Result<Box<dyn Guide>>;
}

impl Tokenizer {
    /// What each of the first `vocab` ids adds to a text, or for a special token 0xFF and its name. Some add nothing.
    pub fn token_bytes(&self, vocab: usize) -> Vec<Vec<u8>> {
        let detokenizer = self.detokenizer(DecodeOptions::default());
        let spell = |id| match self.vocabulary.kind(id) {
            Kind::Special => [&[SPECIAL], self.vocabulary.text(id).as_bytes()].concat(),
            _ => Some(detokenizer.bytes(id)).filter(|bytes| !bytes.contains(&SPECIAL)).unwrap_or_default(),
        };
        (0..vocab.min(self.vocab_size()) as u32).map(spell).collect()
    }

    /// Whether decoding drops a space from the start of a text that is no [continuation](crate::DecodeOptions).
    pub fn strips_space(&self) -> bool {
        self.spelling.leading_space
    }
}
