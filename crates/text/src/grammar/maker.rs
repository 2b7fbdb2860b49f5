//! Compiles grammars with llguidance.

use std::sync::Arc;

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

struct Maker(ParserFactory);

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
    factory.quiet().limits_mut().verbose_errors = false;
    Ok(Arc::new(Maker(factory)))
}

impl GuideMaker for Maker {
    fn guide(&self, grammar: &Grammar, edges: &Edges) -> Result<Box<dyn Guide>> {
        with_deep_stack(|| {
            let parser = self.0.create_parser(prepare(grammar)?).map_err(Error::grammar)?;
            Ok(Box::new(Matching::new(Matcher::new(Ok(parser)), self.0.tok_env().clone(), edges.clone())?) as _)
        })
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
