//! Guides for whole replies: reasoning, and then calls or a constrained answer.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    Plan, Reader,
    lark::{ANY_TEXT, Lark, either, text},
    parser::State,
    tool::Tool,
    values::{Values, Vet},
};
use crate::{Edges, Error, Grammar, Guide, GuideMaker, Mask, Result, Tokenizer};

/// Of the parts of schemas that are compiled one by one.
const MOST_TRIALS: usize = 256;

impl Plan {
    /// Whether a reply is as it should be only under its [guide](Self::guide).
    pub fn needs_guide(&self) -> bool {
        self.must_call || self.answer.is_some()
    }

    /// Whether there is anything to guide.
    pub fn wants_guide(&self) -> bool {
        self.needs_guide() || !self.tools.is_empty()
    }

    /// A guide from the start of the reply. If a call is up to the model, it is dormant until one opens, and what cannot
    /// be enforced of a tool's schema is left to the model too.
    pub fn guide(&self, maker: &dyn GuideMaker, edges: &Edges) -> Result<Option<Box<dyn Guide>>> {
        if self.must_call {
            return self.call_guide(maker, edges).map(Some);
        }
        let Some(answer) = &self.answer else {
            let edges = Edges { strips_space: false, ..edges.clone() };
            let Some(Ok(calls)) = self.wants_guide().then(|| self.call_guide(maker, &edges)) else { return Ok(None) };
            let (reader, tokenizer) = (self.reader(false), self.tokenizer.clone());
            return Ok(Some(Box::new(Dormant { phase: Phase::Asleep(reader.into()), calls, tokenizer })));
        };
        let answer = self.answer_guide(answer, maker, edges)?;
        Ok(Some(match self.tools.is_empty() {
            true => answer,
            false => Box::new(Either(vec![answer, self.call_guide(maker, edges)?])),
        }))
    }

    fn answer_guide(&self, answer: &Grammar, maker: &dyn GuideMaker, edges: &Edges) -> Result<Box<dyn Guide>> {
        // Alone, its errors speak only of what the caller wrote.
        let alone = maker.guide(answer, edges)?;
        let mut lark = Lark::new(&self.tokenizer);
        let opening =
            self.protocol.thinking.filter(|_| self.protocol.state != State::Text).map_or("", |own| own.answer);
        let thought = self.thought(&mut lark, true);
        if thought.is_empty() && opening.is_empty() {
            return Ok(alone);
        }
        let start = format!("{thought} {} {}", lark.pattern(opening), lark.name('r', "", &answer.to_lark()));
        maker.guide(&lark.finish(&start), edges)
    }

    /// What may come before the calls or the answer. Any other whitespace before an answer is a part of it.
    fn thought(&self, lark: &mut Lark, is_before_answer: bool) -> String {
        let Some(thinking) = self.protocol.thinking.filter(|_| self.protocol.may_think) else { return String::new() };
        let gap = match is_before_answer && thinking.is_tagged() {
            true => text(thinking.blank) + "?",
            false => lark.pattern(thinking.gap),
        };
        let rest = format!("{} {gap}", lark.until(ANY_TEXT, thinking.close));
        if self.protocol.state == State::Reasoning {
            rest
        } else {
            format!("({} {rest})?", lark.pattern(thinking.open))
        }
    }

    fn call_guide(&self, maker: &dyn GuideMaker, edges: &Edges) -> Result<Box<dyn Guide>> {
        let attempt = |tools: &[Tool], vet: Vet| maker.guide(&self.call_grammar(tools, vet)?, edges);
        // Most schemas are fine. Only if some part is not, each is tried by itself.
        let mut verdicts = HashMap::new();
        let mut vet = |tool: &Tool, schema: &Value| {
            if verdicts.len() > MOST_TRIALS {
                return Err(Error::Grammar(
                    "the tools' schemas are too many to look for the fault; offer fewer".into(),
                ));
            }
            let try_alone = || match maker.guide(&Grammar::JsonSchema(schema.clone()), edges) {
                Err(Error::Grammar(cause)) => Some(cause),
                _ => None,
            };
            match verdicts.entry(schema.to_string()).or_insert_with(try_alone) {
                Some(cause) if self.must_call => Err(Error::Grammar(format!("in the tool {}, {cause}", tool.name))),
                cause => Ok(cause.is_none()),
            }
        };
        let guide = attempt(&self.tools, &mut |_, _| Ok(true)).or_else(|_| attempt(&self.tools, &mut vet));
        if guide.is_ok() || self.must_call {
            return guide;
        }
        let named = self.tools.iter().map(|tool| Tool { name: tool.name.clone(), schema: json!({}) });
        attempt(&Vec::from_iter(named), &mut |_, _| Ok(true))
    }

    /// Of the whole reply if it needs a guide, and else of what follows an opening.
    fn call_grammar(&self, tools: &[Tool], vet: Vet) -> Result<Grammar> {
        let (format, mut lark) = (self.protocol.format, Lark::new(&self.tokenizer));
        let neck = lark.name('r', "", &lark.patterns(format.necks));
        let mut calls = Vec::new();
        for tool in tools {
            let mut values = Values { lark: &mut lark, tool, vet, is_strict: self.must_call };
            calls.push(format!("{} {neck} {}", text(&tool.name), values.arguments(format.notation)?));
        }
        let call = lark.name('r', "", &format!("{} {}", either(calls), lark.patterns(format.tails)));
        let more = if self.one_call { String::new() } else { format!("({} {call})*", lark.patterns(format.joints)) };
        let mut start = format!("{} {call} {more} {}", lark.pattern(format.head), lark.patterns(format.feet));
        if self.needs_guide() {
            start = format!("{} {} {start}", self.thought(&mut lark, false), lark.patterns(format.openings));
        }
        Ok(lark.finish(&start))
    }
}

fn allows(guide: &mut dyn Guide, id: u32) -> Result<bool> {
    let has = |mask: Mask| mask.get(id as usize / 32).is_some_and(|word| word >> (id % 32) & 1 == 1);
    Ok(!guide.is_done() && guide.mask()?.is_none_or(has))
}

/// Leaves a reply alone until its calls open.
struct Dormant {
    phase: Phase,
    calls: Box<dyn Guide>,
    tokenizer: Arc<Tokenizer>,
}

enum Phase {
    Asleep(Box<Reader>),
    Awake,
    /// The token that opened the calls went on with something that they cannot have, or their grammar has proved too
    /// hard to follow. The reply goes on freely.
    Lost,
}

impl Dormant {
    /// Has the guide of the calls take a text, if it can.
    fn catch_up(&mut self, text: &str) -> Result<bool> {
        let Some(ids) = self.tokenizer.spell(text) else { return Ok(false) };
        for id in ids {
            if !allows(&mut *self.calls, id)? {
                return Ok(false);
            }
            self.calls.push(id)?;
        }
        Ok(true)
    }
}

impl Guide for Dormant {
    fn mask(&mut self) -> Result<Option<Mask>> {
        if matches!(self.phase, Phase::Awake) { self.calls.mask() } else { Ok(None) }
    }

    fn push(&mut self, id: u32) -> Result<()> {
        match &mut self.phase {
            Phase::Asleep(reader) => {
                if let Some(text) = reader.push(id).opened {
                    self.phase = if self.catch_up(&text).unwrap_or(false) { Phase::Awake } else { Phase::Lost };
                }
            }
            Phase::Awake => {
                if self.calls.push(id).is_err() {
                    self.phase = Phase::Lost;
                }
            }
            Phase::Lost => {}
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Awake) && self.calls.is_done()
    }
}

/// Allows what any of some guides does. In one grammar, an answer and a call that begin alike would have to be cut into
/// the same lexemes.
struct Either(Vec<Box<dyn Guide>>);

impl Guide for Either {
    fn mask(&mut self) -> Result<Option<Mask>> {
        let mut all = Vec::new();
        for guide in &mut self.0 {
            let Some(mask) = guide.mask()? else { return Ok(None) };
            all.resize(all.len().max(mask.len()), 0);
            all.iter_mut().zip(&*mask).for_each(|(all, word)| *all |= word);
        }
        Ok(Some(all.into()))
    }

    fn push(&mut self, id: u32) -> Result<()> {
        for mut guide in std::mem::take(&mut self.0) {
            if allows(&mut *guide, id)? {
                guide.push(id)?;
                self.0.push(guide);
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.0.is_empty() || self.0.iter().any(|guide| guide.is_done())
    }
}
