//! llguidance's matcher as a guide. The edges of a text, of which it knows nothing, are handled here.

use llguidance::{
    Matcher,
    toktrie::{SimpleVob, TokEnv},
};

use super::{Edges, Guide, Mask, complaint::DEAD_END};
use crate::{Error, Result};

pub(super) struct Matching {
    matcher: Matcher,
    tokens: TokEnv,
    edges: Edges,
    /// `None` once it is done.
    next: Option<Mask>,
}

impl Matching {
    pub fn new(matcher: Matcher, tokens: TokEnv, edges: Edges) -> Result<Self> {
        let mut matching = Self { matcher, tokens, edges, next: None };
        matching.next = Some(matching.allowed()?.ok_or_else(|| Error::grammar("it allows only an empty reply"))?);
        Ok(matching)
    }

    /// A copy that shares nothing which changes.
    pub fn fork(&self) -> Self {
        let (tokens, edges) = (self.tokens.clone(), self.edges.clone());
        Self { matcher: self.matcher.deep_clone(), tokens, edges, next: self.next.clone() }
    }

    /// `None` if the text is whole and cannot go on.
    fn allowed(&mut self) -> Result<Option<Mask>> {
        if self.matcher.is_stopped() {
            return Ok(None);
        }
        let may_end = self.matcher.is_accepting().map_err(Error::grammar)?;
        let mut set = self.matcher.compute_mask().map_err(Error::grammar)?;
        if self.edges.strips_space {
            self.discount_space(&mut set)?;
        }
        let trie = self.tokens.tok_trie();
        set.disallow_token(trie.eos_token());
        let Edges { end_tokens, .. } = &self.edges;
        // The text of an end token is left out of the reply.
        let spelt = end_tokens.iter().filter(|&&id| id < trie.eos_token() && !trie.is_special_token(id));
        spelt.for_each(|&id| set.disallow_token(id));
        if set.is_zero() {
            return if may_end { Ok(None) } else { Err(Error::grammar(DEAD_END)) };
        }
        let mut words = set.as_slice().to_vec();
        for &id in end_tokens.iter().filter(|_| may_end) {
            words.resize(words.len().max(id as usize / 32 + 1), 0);
            words[id as usize / 32] |= 1 << (id % 32);
        }
        Ok(Some(words.into()))
    }

    /// Judges the tokens that begin with a space by the rest of their text.
    fn discount_space(&mut self, set: &mut SimpleVob) -> Result<()> {
        let plain = set.clone();
        for id in 0..self.tokens.tok_trie().eos_token() {
            let Some(rest) = self.after_space(id) else { continue };
            let fits = match &rest[..] {
                [] => self.tokens.tok_trie().token(id) == b" ",
                [first, ..] if !plain.is_allowed(*first) => false,
                [_] => true,
                _ => self.matcher.validate_tokens(&rest).map_err(Error::grammar)? == rest.len(),
            };
            set.set(id as usize, fits);
        }
        Ok(())
    }

    /// Other tokens that spell what follows a token's leading space. There are none if the vocabulary lacks some byte.
    fn after_space(&self, id: u32) -> Option<Vec<u32>> {
        let trie = self.tokens.tok_trie();
        let rest = trie.token(id).strip_prefix(b" ")?;
        let ids = trie.greedy_tokenize(rest);
        let is_whole = ids.iter().map(|&id| trie.token(id).len()).sum::<usize>() == rest.len();
        Some(if is_whole { ids } else { Vec::new() })
    }
}

impl Guide for Matching {
    fn mask(&mut self) -> Result<Option<Mask>> {
        Ok(Some(self.next.clone().unwrap_or_default()))
    }

    fn push(&mut self, id: u32) -> Result<()> {
        self.next = None;
        if self.edges.end_tokens.contains(&id) {
            return Ok(());
        }
        let ids = self.edges.strips_space.then(|| self.after_space(id)).flatten().unwrap_or_else(|| vec![id]);
        // A special token has no text, so the text has yet to start.
        self.edges.strips_space &= self.tokens.tok_trie().is_special_token(id);
        self.matcher.consume_tokens(&ids).map_err(Error::grammar)?;
        self.next = self.allowed()?;
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.next.is_none()
    }
}
