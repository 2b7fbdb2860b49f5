//! Turns a reply's ids into its parts, up to an end token, a stop string or the last call that it may have.
//!
//! Stop strings are looked for in the answer alone, so that they cannot cut a thought or a call short.

use blueshift_text::{Parts, Reader, StopMatcher};

use crate::FinishReason;

pub struct Writer {
    /// `None` if the model has no tokenizer.
    reader: Option<Reader>,
    end_tokens: Vec<u32>,
    stops: StopMatcher,
}

impl Writer {
    pub fn new(reader: Option<Reader>, end_tokens: Vec<u32>, stop_strings: &[String]) -> Self {
        Self { reader, end_tokens, stops: StopMatcher::new(stop_strings) }
    }

    /// What a token makes certain. `ending` is set if it is the last, and then what was held back comes too.
    pub fn push(&mut self, id: Option<u32>, ending: &mut Option<FinishReason>) -> Parts {
        let is_end = id.is_some_and(|id| self.end_tokens.contains(&id));
        *ending = is_end.then_some(FinishReason::Eos).or(*ending);
        let Some(reader) = &mut self.reader else { return Parts::default() };
        let mut parts = id.filter(|_| !is_end).map(|id| reader.push(id)).unwrap_or_default();
        *ending = reader.parser().is_over().then_some(FinishReason::Eos).or(*ending);
        if ending.is_some() {
            parts.append(reader.finish());
        }
        parts.text = self.stops.push(&parts.text);
        if ending.is_some() || !parts.calls.is_empty() {
            parts.text += &self.stops.finish();
        }
        if self.stops.stopped() {
            *ending = Some(FinishReason::Stop);
        }
        parts
    }

    pub fn is_reasoning(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.parser().is_reasoning())
    }

    /// The stop string that has appeared.
    pub fn stop(&self) -> Option<&str> {
        self.stops.found()
    }
}
