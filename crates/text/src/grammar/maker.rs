//! Compiles grammars with llguidance.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use llguidance::{
    Matcher, ParserFactory,
    api::TopLevelGrammar,
    toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie},
};

use super::{Edges, Grammar, Guide, GuideMaker, SPECIAL, budget::Budget, lark, matching::Matching, schema};
use crate::{Error, Result};

/// llguidance's trie holds no longer token, and no more bytes in all.
const LONGEST_TOKEN: usize = 1000;
const MOST_VOCABULARY_BYTES: usize = (1 << 22) - 1;

/// The most ways on that a parser may hold at one place, and that it may try for one mask. llguidance's own limits would
/// fail a reply midway, at an object with 500 optional properties.
const MOST_ROW_ITEMS: usize = 25_000;
const MOST_STEP_ITEMS: usize = 250_000;

/// The choices of a request and the turns of an agent come with the same grammars, so the last few are kept.
const KEPT_GRAMMARS: usize = 4;

/// A grammar as text, since equal JSON objects may differ in their order.
type Key = (String, Edges);

struct Maker {
    factory: ParserFactory,
    /// Guides at their start, the newest first.
    kept: Mutex<VecDeque<(Key, Matching)>>,
}

/// A maker of guides for the tokens that [`token_bytes`](crate::Tokenizer::token_bytes) gives. It is worth keeping.
pub fn guide_maker(mut tokens: Vec<Vec<u8>>) -> Result<Arc<dyn GuideMaker>> {
    tokens.iter_mut().filter(|token| token.len() > LONGEST_TOKEN).for_each(Vec::clear);
    if tokens.iter().map(Vec::len).sum::<usize>() >= MOST_VOCABULARY_BYTES {
        return Err(Error::Unsupported("the vocabulary has over 4 MiB of text, too much for a constraint".into()));
    }
    // Each request has its own end tokens. One more, which no model has, stands for them.
    let end = tokens.len() as u32;
    tokens.push([&[SPECIAL][..], b"<end of the reply>"].concat());
    let trie = TokTrie::from(&TokRxInfo::new(end + 1, end), &tokens);
    let mut factory =
        ParserFactory::new_simple(&(Arc::new(ApproximateTokEnv::new(trie)) as TokEnv)).map_err(Error::grammar)?;
    let limits = factory.quiet().limits_mut();
    (limits.max_items_in_row, limits.step_max_items, limits.verbose_errors) = (MOST_ROW_ITEMS, MOST_STEP_ITEMS, false);
    Ok(Arc::new(Maker { factory, kept: Mutex::default() }))
}

impl Maker {
    fn kept(&self) -> MutexGuard<'_, VecDeque<(Key, Matching)>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn compile(&self, grammar: &Grammar, key: Key) -> Result<Matching> {
        let parser = self.factory.create_parser(prepare(grammar)?).map_err(Error::grammar)?;
        let matching = Matching::new(Matcher::new(Ok(parser)), self.factory.tok_env().clone(), key.1.clone())?;
        let (copy, mut kept) = (matching.fork(), self.kept());
        kept.truncate(KEPT_GRAMMARS - 1);
        kept.push_front((key, copy));
        Ok(matching)
    }
}

impl GuideMaker for Maker {
    fn guide(&self, grammar: &Grammar, edges: &Edges) -> Result<Box<dyn Guide>> {
        let key = (grammar.to_lark(), edges.clone());
        if let Some((_, known)) = self.kept().iter().find(|(other, _)| *other == key) {
            return Ok(Box::new(known.fork()));
        }
        Ok(Box::new(with_deep_stack(|| self.compile(grammar, key))?))
    }
}

fn prepare(grammar: &Grammar) -> Result<TopLevelGrammar> {
    Ok(match grammar {
        Grammar::JsonSchema(schema) => {
            TopLevelGrammar::from_json_schema(schema::prepare(schema, &mut Budget::new(schema.to_string().len())?)?)
        }
        Grammar::Regex(_) => prepare(&Grammar::Lark(format!("start: {}", grammar.to_lark())))?,
        Grammar::Lark(source) => TopLevelGrammar::from_lark(lark::prepare(source, &mut Budget::new(source.len())?)?),
    })
}

/// llguidance recurses from rule to rule, and an overflow would end the process. Only the pages that it uses are taken.
#[cfg(not(target_family = "wasm"))]
fn with_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    const STACK_BYTES: usize = 256 << 20;
    std::thread::scope(|scope| {
        let spawned = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread =
            spawned.map_err(|error| Error::grammar(format!("there is no thread to compile it on: {error}")))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[cfg(target_family = "wasm")]
fn with_deep_stack<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    work()
}
