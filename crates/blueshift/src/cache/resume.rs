//! Finds the most that is already computed of a request.

use blueshift_graph::PAGE_TOKENS;

use super::{Cache, History, Layout, Origin, PinId};

/// What a request can use.
pub struct Query<'a> {
    pub origin: Origin,
    pub tokens: &'a [u32],
    pub pictures: &'a [Stamp],
    /// How many of the tokens are its prompt.
    pub prompt_len: usize,
    /// The first row that it must compute itself.
    pub most: usize,
    /// The sequence or the snapshot that it continues.
    pub pin: Option<PinId>,
}

/// All pictures have the same tokens, and this tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The index of its first token.
    pub start: usize,
    /// Of its pixels.
    pub digest: [u8; 32],
}

impl Query<'_> {
    /// How many of its tokens another text, with these `pictures`, also begins with.
    pub fn shared(&self, tokens: &[u32], pictures: &[Stamp]) -> usize {
        common_len(tokens, self.tokens).min(parting(pictures, self.pictures))
    }
}

/// The first token at which two texts have different pictures, if there is one.
pub(super) fn parting(a: &[Stamp], b: &[Stamp]) -> usize {
    let common = common_len(a, b);
    a.get(common).into_iter().chain(b.get(common)).map(|picture| picture.start).min().unwrap_or(usize::MAX)
}

/// Where a request can go on from a history. The greater is the better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resumption {
    /// The history has served this very prompt before, and the same rows can go through the same kernels again. The
    /// logits then have the same bits.
    repeats: bool,
    /// The tokens that need no computing.
    pub len: usize,
    /// The tokens that both begin with.
    pub common: usize,
}

/// A history to start from.
pub struct Found {
    pub history: History,
    /// The longest prefix that any history has, whether or not it can be resumed there.
    pub common: usize,
}

impl Cache {
    /// Forks the best of its own histories and the `running` ones, if that has at least `least` tokens.
    pub fn resume<'a>(&mut self, query: &Query, running: impl Iterator<Item = &'a History>, least: usize) -> Found {
        let Self { stock, pinned, kept, kept_bytes } = self;
        let weigh = |history: &History, is_own| history.resumption(&stock.layout, query, is_own);
        let mut best = query.pin.and_then(|pin| pinned.get(&pin)).map(|own| (weigh(own, true), own));
        let mut common = 0;
        if *kept_bytes > 0 && best.is_none_or(|(own, _)| own.len < own.common.min(query.most) || own.len == 0) {
            for history in running.map(|history| history as &History).chain(&*kept).chain(pinned.values()) {
                let resumption = weigh(history, false);
                common = common.max(resumption.common);
                best = best.filter(|(best, _)| *best > resumption).or(Some((resumption, history)));
            }
        }
        let best = best.filter(|(resumption, _)| resumption.len >= least.max(1));
        let fork = best.map(|(resumption, history)| history.fork(stock, resumption.len));
        Found { history: fork.unwrap_or_else(|| History::new(&stock.layout, query.origin)), common }
    }
}

impl History {
    fn resumption(&self, layout: &Layout, query: &Query, is_own: bool) -> Resumption {
        let alike = match layout.stretches {
            _ if self.origin != query.origin => 0,
            // As in transformers, a sequence that goes on keeps the keys that it has.
            stretches if is_own && stretches.grows_at(query.prompt_len) => self.len(),
            stretches if stretches.key(query.prompt_len) == self.rotation.key => self.rotation.len,
            _ => 0,
        };
        let common = query.shared(&self.tokens()[..alike], &self.pictures);
        let usable = common.min(query.most);

        let is_repeat = query.pin.is_none() && common == query.tokens.len();
        let repeated = self.last_chunks.iter().find(|chunk| is_repeat && chunk.end == common && chunk.start <= usable);
        if let Some(chunk) = repeated.filter(|chunk| self.holds_state(layout, chunk.start)) {
            return Resumption { repeats: true, len: chunk.start, common };
        }
        // A few tokens that happen to agree are not worth a copy of a page, nor rounding unlike a cold run's.
        let continues = is_own || self.last_chunks.last().is_some_and(|chunk| chunk.end <= common);
        let lens = [usable].into_iter().chain(self.checkpoints().filter(|&len| len < usable));
        let len = lens.filter(|_| continues || usable >= PAGE_TOKENS).find(|&len| self.holds_state(layout, len));
        Resumption { repeats: false, len: len.unwrap_or(0), common }
    }
}

/// The number of items that both begin with.
pub fn common_len<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    // Whole runs compare as fast as memory is read.
    const RUN: usize = 64;
    let runs = a.chunks_exact(RUN).zip(b.chunks_exact(RUN)).take_while(|(a, b)| a == b).count() * RUN;
    runs + a[runs..].iter().zip(&b[runs..]).take_while(|(a, b)| a == b).count()
}
