//! Stop strings, matched on text so that token boundaries do not matter.
//!
//! Text is held back only while it could be the start of a stop string, and is released exactly once if it is not.

/// Cuts a stream of text before the first stop string.
#[derive(Clone, Debug, Default)]
pub struct StopMatcher {
    stops: Vec<String>,
    held: String,
    /// The one that has appeared.
    found: Option<usize>,
}

impl StopMatcher {
    /// A matcher for any of `stops`. An empty string never matches.
    pub fn new(stops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { stops: stops.into_iter().map(Into::into).filter(|stop| !stop.is_empty()).collect(), ..Self::default() }
    }

    /// Takes the next chunk, and returns the text that is now known to precede any stop.
    pub fn push(&mut self, chunk: &str) -> String {
        if self.stopped() {
            return String::new();
        }
        self.held.push_str(chunk);
        if let Some((start, index)) =
            self.stops.iter().zip(0..).filter_map(|(stop, index)| Some((self.held.find(stop)?, index))).min()
        {
            self.found = Some(index);
            self.held.truncate(start);
            return self.finish();
        }
        let could_start = |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[at..]));
        let safe = self.held.char_indices().map(|(at, _)| at).find(could_start).unwrap_or(self.held.len());
        self.held.drain(..safe).collect()
    }

    /// Whether a stop string has appeared. Nothing is released after that.
    pub fn stopped(&self) -> bool {
        self.found.is_some()
    }

    /// The stop string that has appeared.
    pub fn found(&self) -> Option<&str> {
        self.found.map(|index| &self.stops[index][..])
    }

    /// Ends the stream, and returns what was held back.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_cut_the_text_gives_the_same_reply() {
        for (text, stops, reply, stopped) in [
            ("one END two", &["END"][..], "one ", true),
            ("EN ENEND!", &["END"], "EN EN", true),
            ("aaab", &["aab"], "a", true),
            ("ends in EN", &["END"], "ends in EN", false),
            ("a 海海辺 b", &["b", "海辺"], "a 海", true),
            ("END", &["END"], "", true),
            ("plain", &[""], "plain", false),
        ] {
            let edges: Vec<_> = (0..=text.len()).filter(|&at| text.is_char_boundary(at)).collect();
            for (first, second) in edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a.min(b), a.max(b)))) {
                let mut matcher = StopMatcher::new(stops.iter().copied());
                let sent = [&text[..first], &text[first..second], &text[second..]].map(|chunk| matcher.push(chunk));
                assert_eq!((sent.concat() + &matcher.finish(), matcher.stopped()), (reply.into(), stopped));
            }
        }
    }

    #[test]
    fn only_a_possible_start_is_held() {
        let mut matcher = StopMatcher::new(["END"]);
        assert_eq!(["the E", "N", "T", "!"].map(|chunk| matcher.push(chunk)), ["the ", "", "ENT", "!"]);
    }
}
