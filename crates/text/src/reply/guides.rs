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
use crate::{Edges, Error, Grammar, Guide, GuideMaker, Mask, Result};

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

    /// A guide from the start of the reply. Wherever a call is up to the model it is dormant until one opens, and then what
    /// cannot be enforced of a tool's schema is left to the model too.
    pub fn guide(&self, maker: &Arc<dyn GuideMaker>, edges: &Edges) -> Result<Option<Box<dyn Guide>>> {
        let calls = || Ok::<_, Error>(Box::new(self.call_guide(maker, edges)?) as Box<dyn Guide>);
        Ok(match &self.answer {
            _ if self.must_call => Some(calls()?),
            None if self.tools.is_empty() => None,
            None => calls().ok(),
            Some(answer) if self.tools.is_empty() => Some(self.answer_guide(answer, &**maker, edges)?),
            Some(answer) => Some(Box::new(Either(vec![self.answer_guide(answer, &**maker, edges)?, calls()?]))),
        })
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

    fn call_guide(&self, maker: &Arc<dyn GuideMaker>, edges: &Edges) -> Result<Calls> {
        let later_edges = Edges { strips_space: false, ..edges.clone() };
        let attempt = |tools: &[Tool], vet: Vet| {
            let [from_start, grammar] = self.call_grammars(tools, vet)?;
            let (awake, spare) = match self.needs_guide() {
                true => (Some(maker.guide(&from_start, edges)?), None),
                false => (None, Some(maker.guide(&grammar, &later_edges)?)),
            };
            let (reader, maker, edges) = (self.reader(false), maker.clone(), later_edges.clone());
            Ok(Calls { reader, awake, spare, is_needed: self.needs_guide(), grammar, maker, edges })
        };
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

    /// Of a reply that begins with calls, and of what follows an opening. Both end where the calls close.
    fn call_grammars(&self, tools: &[Tool], vet: Vet) -> Result<[Grammar; 2]> {
        let (format, mut lark) = (self.protocol.format, Lark::new(&self.tokenizer));
        let neck = lark.name('r', "", &lark.patterns(format.necks));
        let mut calls = Vec::new();
        for tool in tools {
            let mut values = Values { lark: &mut lark, tool, vet, is_strict: self.must_call };
            calls.push(format!("{} {neck} {}", text(&tool.name), values.arguments(format.notation)?));
        }
        let call = lark.name('r', "", &format!("{} {}", either(calls), lark.patterns(format.tails)));
        let mut opened = format!("{} {call}", lark.pattern(format.head));
        if !format.closes_each() {
            let more =
                if self.one_call { String::new() } else { format!("({} {call})*", lark.patterns(format.joints)) };
            opened = format!("{opened} {more} {}", lark.pattern(format.foot));
        }
        let from_start = format!("{} {} {opened}", self.thought(&mut lark, false), lark.patterns(format.openings));
        Ok([lark.finish(&from_start), lark.finish(&opened)])
    }
}

fn allows(guide: &mut dyn Guide, id: u32) -> Result<bool> {
    let has = |mask: Mask| mask.get(id as usize / 32).is_some_and(|word| word >> (id % 32) & 1 == 1);
    Ok(!guide.is_done() && guide.mask()?.is_none_or(has))
}

/// Guides calls from their opening until they close. In between it is dormant: a model that may only end or call again
/// makes calls that it never meant.
struct Calls {
    reader: Reader,
    awake: Option<Box<dyn Guide>>,
    /// For the next opening.
    spare: Option<Box<dyn Guide>>,
    /// If not, a call goes on freely where its grammar cannot follow it.
    is_needed: bool,
    grammar: Grammar,
    maker: Arc<dyn GuideMaker>,
    edges: Edges,
}

impl Calls {
    /// A guide that has taken what came after an opening, in the same token.
    fn wake(&mut self, text: &str) -> Option<Box<dyn Guide>> {
        let mut guide = self.spare.take().or_else(|| self.maker.guide(&self.grammar, &self.edges).ok())?;
        for id in self.reader.tokenizer.spell(text)? {
            allows(&mut *guide, id).ok()?.then(|| guide.push(id))?.ok()?;
        }
        Some(guide)
    }
}

impl Guide for Calls {
    fn mask(&mut self) -> Result<Option<Mask>> {
        self.awake.as_mut().map_or(Ok(None), |guide| guide.mask())
    }

    fn push(&mut self, id: u32) -> Result<()> {
        let opened = self.reader.push(id).opened;
        let guide = match self.awake.take() {
            Some(mut guide) => match guide.push(id) {
                Err(error) if self.is_needed => return Err(error),
                pushed => pushed.ok().map(|()| guide),
            },
            None => opened.and_then(|text| self.wake(&text)),
        };
        self.awake = guide.filter(|guide| !guide.is_done());
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.reader.parser().is_over()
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
