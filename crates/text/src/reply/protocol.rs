//! What a chat template and the end of a prompt say about the reply.

use super::{
    ToolChoice,
    format::{Format, TAGGED_JSON, THINKINGS, Thinking},
    parser::State,
    pattern::{pieces, spell},
};
use crate::{Chat, Tokenizer};

/// How a model writes its reply to a prompt. By default that is plain text.
#[derive(Clone, Copy, Debug)]
pub struct Protocol {
    pub(super) format: &'static Format,
    /// Whether the model was trained on that format.
    pub(super) is_own: bool,
    /// How reasoning is told from the answer, if there could be some.
    pub(super) thinking: Option<&'static Thinking>,
    /// Whether a grammar should leave room for it.
    pub(super) may_think: bool,
    /// The one that the prompt leaves the reply in.
    pub(super) state: State,
}

impl Default for Protocol {
    fn default() -> Self {
        Self { format: &TAGGED_JSON, is_own: false, thinking: None, may_think: false, state: State::Start }
    }
}

impl Protocol {
    /// Reads a template's source and what it has rendered. If the model is not to think and the template has not seen to
    /// that, an empty thought is added to the prompt.
    pub(crate) fn settle(tokenizer: &Tokenizer, source: &str, chat: &Chat, prompt: &mut String) -> Self {
        let own_format = Format::of_template(source);
        let (format, is_own) = (own_format.unwrap_or(&TAGGED_JSON), own_format.is_some());
        let has_token = |thinking: &Thinking| tokenizer.added.get_vocab().contains_key(thinking.open);
        let opens = |thinking: &Thinking| pieces(thinking.open).take(1).all(|marker| source.contains(marker));
        // Some templates only cut thoughts out of earlier turns, which they do for models that have none too.
        let reasons = |thinking: &Thinking| opens(thinking) || source.contains(thinking.close) && has_token(thinking);
        let sure = THINKINGS.iter().find(|thinking| reasons(thinking));
        let Some(thinking) = sure.or(THINKINGS.iter().find(|thinking| has_token(thinking))) else {
            return Self { format, is_own, ..Self::default() };
        };

        let is_open = prompt.trim_end().ends_with(thinking.open);
        let is_closed = thinking.is_tagged() && prompt.trim_end().ends_with(thinking.close);
        let is_off = chat.enable_thinking == Some(false);
        let mut is_answering = !thinking.is_tagged() && prompt.ends_with(thinking.answer);
        let may_think = sure.is_some() && !is_closed && !is_answering;
        let mut state = if is_open { State::Reasoning } else { State::Start };
        // A template of the caller's says little about the model.
        let is_known = chat.template.is_none() || !thinking.is_tagged() || has_token(thinking);
        let needs_blank = may_think && is_known && !source.contains("enable_thinking");
        if is_answering {
            prompt.truncate(prompt.len() - thinking.answer.len());
        } else if is_off && chat.add_generation_prompt && (is_open || needs_blank) {
            prompt.truncate(if is_open { prompt.trim_end().len() - thinking.open.len() } else { prompt.len() });
            prompt.extend([thinking.open, thinking.blank, thinking.close, &spell(thinking.gap)]);
            (state, is_answering) = (State::Start, !thinking.is_tagged());
        }
        // A call would have to come in place of the answer's opening.
        if is_answering && (chat.tools.is_none_or(<[_]>::is_empty) || chat.tool_choice == ToolChoice::None) {
            prompt.push_str(thinking.answer);
            state = State::Text;
        }
        Self { format, is_own, thinking: Some(thinking), may_think: may_think && !is_off, state }
    }
}
