//! What a model's state costs.

use blueshift_graph::{Graph, KvType, Limits, PAGE_TOKENS, Stretches};

use super::{CHUNKS_IN_FLIGHT, SLACK_TOKENS};

/// The sizes of a model's state.
#[derive(Clone, Debug)]
pub struct Layout {
    pub kinds: Vec<Kind>,
    /// Zero if the model has no recurrent layer.
    pub slot_bytes: u64,
    pub stretches: Stretches,
}

/// One kind of page.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub window: Option<usize>,
    pub page_bytes: u64,
}

impl Layout {
    pub fn of(graph: &Graph, kv_type: KvType) -> Self {
        let kind = |(kind, &window)| Kind { window, page_bytes: graph.page_bytes(kind, kv_type) };
        let slot_values: u64 = graph.states.iter().map(|&values| values as u64).sum();
        Self {
            kinds: graph.windows.iter().enumerate().map(kind).collect(),
            slot_bytes: 4 * slot_values,
            stretches: graph.stretches(),
        }
    }

    pub fn is_recurrent(&self) -> bool {
        self.slot_bytes > 0
    }

    /// Whether a sequence can go back to any of its tokens. If not, it can go back to its checkpoints.
    pub fn rewinds(&self) -> bool {
        !self.is_recurrent() && self.kinds.iter().all(|kind| kind.window.is_none())
    }

    /// The most that one sequence needs at any time on its way to `tokens`.
    pub fn peak_bytes(&self, tokens: usize, limits: &Limits) -> u64 {
        let pages =
            self.kinds.iter().map(|kind| kind.page_bytes.saturating_mul(kind.peak_pages(tokens, limits) as u64));
        pages.fold(peak_slots(limits) * self.slot_bytes, u64::saturating_add)
    }

    /// Spends `bytes` on pages of each kind and on slots, in the proportions that a sequence of `tokens` needs them.
    #[cfg(feature = "gpu")]
    pub fn apportion(&self, bytes: u64, tokens: usize, limits: &Limits) -> (Vec<u64>, u64) {
        let peak = u128::from(self.peak_bytes(tokens, limits).max(1));
        let scaled = |count: u64| (u128::from(count) * u128::from(bytes) / peak).min(u32::MAX.into()) as u64;
        let pages = self.kinds.iter().map(|kind| scaled(kind.peak_pages(tokens, limits) as u64));
        (pages.collect(), scaled(peak_slots(limits)))
    }

    /// The longest sequence, up to `most` tokens, that fits in `bytes` and within the limits. It may be zero.
    pub fn longest(&self, most: usize, bytes: u64, limits: &Limits) -> usize {
        let fits = |tokens| {
            let addressable = self.kinds.iter().all(|kind| kind.peak_pages(tokens, limits) <= limits.pages);
            addressable && self.peak_bytes(tokens, limits) <= bytes
        };
        let (mut longest, mut too_long) = (0, most + 1);
        while too_long - longest > 1 {
            let middle = longest.midpoint(too_long);
            *(if fits(middle) { &mut longest } else { &mut too_long }) = middle;
        }
        longest
    }
}

/// Both ends of the prompt's last chunk, the newest finished step, and those in flight.
fn peak_slots(limits: &Limits) -> u64 {
    3 + limits.steps_in_flight as u64
}

impl Kind {
    fn peak_pages(&self, tokens: usize, limits: &Limits) -> usize {
        let all = tokens.div_ceil(PAGE_TOKENS);
        let Some(window) = self.window else { return all };
        let spanned = |tokens: usize| tokens.div_ceil(PAGE_TOKENS) + 1;
        let last_chunk = spanned(window + limits.rows);
        let newest = spanned(window + SLACK_TOKENS + CHUNKS_IN_FLIGHT * limits.rows + limits.steps_in_flight);
        all.min(last_chunk + newest)
    }
}
