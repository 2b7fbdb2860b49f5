//! Replies with more in them than text: reasoning, and calls of tools.
//!
//! A chat template shows which [`Protocol`] its model follows. With what a request allows, that makes a [`Plan`], which
//! gives the reply's parser and its guide. Markers are matched as text, so they may be special tokens or not.

mod format;
mod guides;
mod lark;
mod literal;
mod parser;
mod pattern;
mod protocol;
mod tool;
mod values;
mod writing;
mod xml;

use std::sync::Arc;

pub(crate) use format::{Format, Notation, TAGGED_JSON, THINKINGS};
pub use parser::{CallPart, Parser, Parts};
pub use protocol::Protocol;
use serde_json::Value;
use tool::Tool;

use crate::{DecodeOptions, Detokenizer, Error, Grammar, Result, Tokenizer, vocabulary::Kind};

/// Whether a reply calls the tools that its prompt offers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// As the model sees fit. A call that it opens is held to the tool's schema.
    #[default]
    Auto,
    /// It calls none.
    None,
    /// It is one call or more.
    Required,
    /// It is one call, of the tool with this name.
    Function(String),
}

/// What a request asks of a reply.
#[derive(Clone, Debug, Default)]
pub struct Demands<'a> {
    /// OpenAI-style definitions.
    pub tools: &'a [Value],
    /// Whether they are called.
    pub tool_choice: ToolChoice,
    /// No second call follows the first.
    pub one_call: bool,
    /// The form of the text, in a reply that has no calls.
    pub answer: Option<Grammar>,
}

/// What one reply may be.
pub struct Plan {
    tokenizer: Arc<Tokenizer>,
    protocol: Protocol,
    /// Those that may be called.
    tools: Arc<[Tool]>,
    must_call: bool,
    one_call: bool,
    answer: Option<Grammar>,
    banned: Option<u32>,
}

impl Plan {
    /// Refuses tools that cannot be called, and a choice that cannot be met.
    pub fn new(tokenizer: Arc<Tokenizer>, protocol: Protocol, demands: Demands) -> Result<Self> {
        let Demands { tools: offered, tool_choice, one_call, answer } = demands;
        let mut tools = offered.iter().map(|tool| Tool::new(tool, protocol.format)).collect::<Result<Vec<_>>>()?;
        let refuse = |problem| Err(Error::Conversation(problem));
        let mut names = std::collections::HashSet::new();
        if let Some(Tool { name, .. }) = tools.iter().find(|tool| !names.insert(tool.name.as_str())) {
            return refuse(format!("two tools have the name {name:.80}; leave one out"));
        }
        let mut banned = None;
        match &tool_choice {
            ToolChoice::Function(name) if !names.contains(name.as_str()) => {
                return refuse(format!("the tool choice is {name:.80}, and no tool has that name"));
            }
            ToolChoice::Required if tools.is_empty() => {
                return refuse("the tool choice requires a call, and there are no tools".into());
            }
            ToolChoice::Function(name) => tools.retain(|tool| tool.name == *name),
            ToolChoice::None if !tools.is_empty() => {
                tools.clear();
                banned = protocol.format.opening_token(&tokenizer);
            }
            _ => {}
        }
        let is_named = matches!(tool_choice, ToolChoice::Function(_));
        let must_call = is_named || tool_choice == ToolChoice::Required;
        Ok(Self { tokenizer, protocol, tools: tools.into(), must_call, one_call: one_call || is_named, answer, banned })
    }

    /// The token that would open a call, if tools are on show that must not be called.
    pub fn banned_token(&self) -> Option<u32> {
        self.banned
    }

    /// A parser for the reply's text, with its markers written out.
    pub fn parser(&self) -> Parser {
        Parser::new(self)
    }

    /// A parser for its ids. `continuation` is as in [`DecodeOptions`].
    pub fn reader(&self, continuation: bool) -> Reader {
        let detokenizer = self.tokenizer.detokenizer(DecodeOptions { skip_special: false, continuation });
        Reader { tokenizer: self.tokenizer.clone(), detokenizer, parser: self.parser() }
    }
}

/// Turns a reply's ids into its parts, with no special token in them.
pub struct Reader {
    tokenizer: Arc<Tokenizer>,
    detokenizer: Detokenizer,
    parser: Parser,
}

impl Reader {
    /// Takes the next token.
    pub fn push(&mut self, id: u32) -> Parts {
        let vocabulary = &self.tokenizer.vocabulary;
        if vocabulary.kind(id) == Kind::Special && !self.parser.heeds(vocabulary.text(id)) {
            return Parts::default();
        }
        self.parser.push(&self.detokenizer.push(id))
    }

    /// Ends the reply, and gives what was held back.
    pub fn finish(&mut self) -> Parts {
        self.parser.finish(&self.detokenizer.finish())
    }

    /// Where the reply stands.
    pub fn parser(&self) -> &Parser {
        &self.parser
    }
}
