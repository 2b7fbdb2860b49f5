//! Who has which page and slot, and what is kept for later requests. There are no tensors here.
//!
//! A page or a slot is either free in the [`Stock`] or held by some [`History`]s. What several hold is never written.

mod history;
mod layout;
mod resume;
mod stock;

use std::collections::{BTreeMap, HashSet, VecDeque};

use blueshift_graph::PAGE_TOKENS;
pub use history::{History, Origin, Purpose, Rotation, Spared};
#[cfg(test)]
pub use layout::Kind;
pub use layout::Layout;
pub use resume::{Query, Stamp, common_len};
pub use stock::{Pool, Stock};

/// Chunks of a prompt in flight: enough to keep a device busy, and few, since cancelling cannot take them back.
pub const CHUNKS_IN_FLIGHT: usize = 2;

/// How far a sliding layer can be wound back from the end of a reply, which a template may trim.
const SLACK_TOKENS: usize = PAGE_TOKENS;

/// Each request is compared with all of them.
const MOST_KEPT: usize = 256;

/// However long they are. With two, a conversation survives another request between its turns.
const ALWAYS_KEPT: usize = 2;

/// Names the history of a sequence or a snapshot. It is the last to make way, and is computed again if it had to.
pub type PinId = u64;

#[derive(Debug)]
pub struct Cache {
    pub stock: Stock,
    pub pinned: BTreeMap<PinId, History>,
    /// What finished requests have left, oldest first. A prefix that is in use lives on in the newer ones.
    kept: VecDeque<History>,
    kept_bytes: u64,
}

impl Cache {
    /// `kept_bytes` bounds what finished requests leave, within the stock's budget.
    pub fn new(stock: Stock, kept_bytes: u64) -> Self {
        Self { stock, pinned: BTreeMap::new(), kept: VecDeque::new(), kept_bytes }
    }

    /// Whether requests may build on one another.
    pub fn is_shared(&self) -> bool {
        self.kept_bytes > 0
    }

    /// Takes a history back, and keeps its committed steps for later requests.
    pub fn keep(&mut self, mut history: History) {
        history.retract(&mut self.stock);
        if history.is_empty() || !self.is_shared() {
            return history.free(&mut self.stock);
        }
        self.forget(|older| {
            let is_prefix = older.origin == history.origin && history.tokens().starts_with(older.tokens());
            is_prefix && resume::parting(&older.pictures, &history.pictures) >= older.len()
        });
        self.kept.push_back(history);
        self.trim();
    }

    /// Keeps the newest histories that fit. One that would take more than half of the room that is left first gives up
    /// checkpoints, since a long conversation would otherwise push out all others, or be dropped whole.
    fn trim(&mut self) {
        let (mut counted, mut room, mut fitting) = (HashSet::new(), self.kept_bytes, 0);
        for history in self.kept.iter_mut().rev().take(MOST_KEPT) {
            let cost = |history: &History, stock: &Stock| {
                let fresh = history.holdings().filter(|holding| !counted.contains(holding));
                fresh.map(|(pool, _)| stock.pools[pool].unit_bytes).sum::<u64>()
            };
            let mut bytes = cost(history, &self.stock);
            for spared in [Spared::LastTurn].into_iter().chain((fitting > 0).then_some(Spared::Marks)) {
                if bytes > room / 2 && history.shed(&mut self.stock, spared) {
                    bytes = cost(history, &self.stock);
                }
            }
            if bytes > room && fitting >= ALWAYS_KEPT {
                break;
            }
            counted.extend(history.holdings());
            (room, fitting) = (room.saturating_sub(bytes), fitting + 1);
        }
        self.kept.drain(..self.kept.len() - fitting).for_each(|history| history.free(&mut self.stock));
    }

    /// Takes a history back for a pin, or for anyone if the pin has gone.
    pub fn pin(&mut self, pin: PinId, mut history: History) {
        history.retract(&mut self.stock);
        match self.pinned.get_mut(&pin) {
            Some(pinned) => std::mem::replace(pinned, history).free(&mut self.stock),
            None => self.keep(history),
        }
    }

    /// Leaves a pin's history to later requests, unless it is from a file that none of them can name any more.
    pub fn unpin(&mut self, pin: PinId) {
        let Some(history) = self.pinned.remove(&pin) else { return };
        let import = history.origin.import;
        if import.is_none() || self.pinned.values().any(|other| other.origin.import == import) {
            return self.keep(history);
        }
        history.free(&mut self.stock);
        self.forget(|kept| kept.origin.import == import);
    }

    /// Frees some of the kept histories.
    pub fn forget(&mut self, unwanted: impl Fn(&History) -> bool) {
        let (gone, kept): (VecDeque<_>, _) = self.kept.drain(..).partition(unwanted);
        gone.into_iter().for_each(|history| history.free(&mut self.stock));
        self.kept = kept;
    }

    /// Cuts the end off the history that was used longest ago, and says whether there was one.
    pub fn evict(&mut self) -> bool {
        let Some(oldest) = self.kept.front_mut() else { return false };
        oldest.shorten(&mut self.stock);
        self.kept.pop_front_if(|oldest| oldest.is_empty());
        true
    }

    /// The same for the oldest pin.
    pub fn evict_pinned(&mut self) -> bool {
        self.pinned.values_mut().any(|history| history.shorten(&mut self.stock))
    }
}
