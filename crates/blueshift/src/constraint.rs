//! Replies that must have a certain form.

use std::sync::{Arc, Mutex, PoisonError};

use blueshift_text::{Demands, Edges, Grammar, Guide, GuideMaker, Plan, Protocol};
use serde_json::{Value, json};

use crate::{Error, ErrorKind, Model, Options, Prompt, Result, prompt::Settings};

/// The form of a reply's whole text. A reply has it, or is cut short by its length.
///
/// ```
/// use blueshift::{Constraint, Options};
///
/// let schema = serde_json::json!({"type": "array", "items": {"type": "string"}, "maxItems": 3});
/// let options = Options::new().constraint(Constraint::JsonSchema(schema));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Constraint {
    /// Any JSON object.
    JsonObject,
    /// JSON that is valid under a JSON Schema. One with a keyword that cannot be enforced is refused.
    JsonSchema(Value),
    /// A match of a regular expression, in the syntax of the `regex` crate.
    Regex(String),
    /// What a grammar's rule `start` gives, in llguidance's form of Lark.
    Lark(String),
}

impl Options {
    /// What the constraint comes to, if there is one.
    pub(crate) fn grammar(&self) -> Result<Option<Grammar>> {
        Ok(Some(match self.constraint.clone() {
            None => return Ok(None),
            Some(_) if !self.stop_strings.is_empty() => {
                let message = "a stop string could cut a constrained reply short; leave out one of the two";
                return Err(Error::new(ErrorKind::Input, message));
            }
            Some(Constraint::JsonObject) => Grammar::JsonSchema(json!({"type": "object"})),
            Some(Constraint::JsonSchema(schema)) => Grammar::JsonSchema(schema),
            Some(Constraint::Regex(pattern)) => Grammar::Regex(pattern),
            Some(Constraint::Lark(source)) => Grammar::Lark(source),
        }))
    }
}

/// A model's maker of guides, once one has been needed.
#[derive(Default)]
pub(crate) struct Guides(Mutex<Option<Arc<dyn GuideMaker>>>);

impl Model {
    pub(crate) fn guide_maker(&self) -> Result<Arc<dyn GuideMaker>> {
        let mut known = self.0.guides.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(maker) = &*known {
            return Ok(maker.clone());
        }
        let Some(new) = self.0.host.guide_maker else {
            let message = "this build cannot constrain a reply; build it with the `grammar` feature";
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let maker = new(self.tokenizer()?.inner.token_bytes(self.info().vocab)).map_err(Error::text)?;
        Ok(known.insert(maker).clone())
    }

    /// What the reply to a prompt may be, if it has text.
    pub(crate) fn plan_reply(&self, protocol: Protocol, prompt: &Prompt, options: &Options) -> Result<Option<Plan>> {
        let (answer, Settings { tools, tool_choice, one_call, .. }) = (options.grammar()?, &prompt.settings);
        if self.0.tokenizer.is_none() && answer.is_none() && options.stop_strings.is_empty() {
            return Ok(None);
        }
        let tools = tools.as_deref().unwrap_or_default();
        let demands = Demands { tools, tool_choice: tool_choice.clone(), one_call: *one_call, answer };
        Plan::new(self.tokenizer()?.inner.clone(), protocol, demands).map(Some).map_err(Error::text)
    }

    /// A guide from the start of a reply. `continuation` is as its detokenizer has it.
    pub(crate) fn guide(&self, plan: &Plan, end_tokens: &[u32], continuation: bool) -> Result<Option<Box<dyn Guide>>> {
        let maker = match plan.wants_guide().then(|| self.guide_maker()) {
            Some(maker) if maker.is_ok() || plan.needs_guide() => maker?,
            // Calls that are up to the model are parsed all the same.
            _ => return Ok(None),
        };
        let strips_space = !continuation && self.tokenizer()?.inner.strips_space();
        plan.guide(&maker, &Edges { strips_space, end_tokens: end_tokens.to_vec() }).map_err(Error::text)
    }
}
