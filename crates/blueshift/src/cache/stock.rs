//! The numbers of pages and slots, who holds them, and whether there is room for more.
//!
//! A back end grows to the highest number that a step names. So the lowest free one is always given first, and a pool
//! costs as much as it has ever held.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::Layout;

/// Hands out numbers from zero, and counts the holders of each.
#[derive(Debug, Default)]
pub struct Pool {
    pub unit_bytes: u64,
    holders: Vec<u32>,
    free: BinaryHeap<Reverse<u32>>,
    /// The numbers that the back end is known to have memory for.
    granted: usize,
}

impl Pool {
    pub fn take(&mut self) -> u32 {
        let number = self.free.pop().map_or(self.holders.len() as u32, |Reverse(number)| number);
        self.holders.resize(self.holders.len().max(number as usize + 1), 0);
        self.share(number)
    }

    pub fn share(&mut self, number: u32) -> u32 {
        self.holders[number as usize] += 1;
        number
    }

    pub fn is_shared(&self, number: u32) -> bool {
        self.holders[number as usize] > 1
    }

    pub fn give(&mut self, numbers: impl IntoIterator<Item = u32>) {
        for number in numbers {
            self.holders[number as usize] -= 1;
            if self.holders[number as usize] == 0 {
                self.free.push(Reverse(number));
            }
        }
    }

    pub fn taken(&self) -> usize {
        self.holders.len() - self.free.len()
    }

    /// Withdraws the free numbers at the top that the back end has no memory for.
    fn shrink(&mut self) {
        while self.holders.len() > self.granted && self.holders.pop_if(|holders| *holders == 0).is_some() {}
        self.free.retain(|&Reverse(number)| (number as usize) < self.holders.len());
    }
}

/// All the pages and slots of one back end.
#[derive(Debug)]
pub struct Stock {
    pub layout: Layout,
    /// One for each kind of page, and then that of the slots.
    pub pools: Vec<Pool>,
    /// For the pools together.
    pub budget_bytes: u64,
    /// Less than the device has refused.
    pub ceiling_bytes: u64,
    most_pages: usize,
}

impl Stock {
    /// `most_pages` bounds each kind.
    pub fn new(layout: Layout, most_pages: usize, budget_bytes: u64) -> Self {
        let units = layout.kinds.iter().map(|kind| kind.page_bytes).chain([layout.slot_bytes]);
        let pools = units.map(|unit_bytes| Pool { unit_bytes, ..Pool::default() }).collect();
        Self { layout, pools, budget_bytes, ceiling_bytes: u64::MAX, most_pages }
    }

    pub fn slots(&mut self) -> &mut Pool {
        &mut self.pools[self.layout.kinds.len()]
    }

    /// Whether each pool can give so many more.
    pub fn has_room(&self, more: &[usize]) -> bool {
        self.fits(more, |pool| pool.holders.len())
    }

    /// Whether it could if no pool were larger than what is taken of it.
    pub fn has_room_if_tight(&self, more: &[usize]) -> bool {
        self.fits(more, |_| 0)
    }

    fn fits(&self, more: &[usize], least: impl Fn(&Pool) -> usize) -> bool {
        let sizes = || self.pools.iter().zip(more).map(|(pool, more)| (pool, least(pool).max(pool.taken() + more)));
        let bytes: u64 = sizes().map(|(pool, size)| size as u64 * pool.unit_bytes).sum();
        let addressable = sizes().take(self.layout.kinds.len()).all(|(_, size)| size <= self.most_pages);
        addressable && bytes <= self.budget_bytes.min(self.ceiling_bytes)
    }

    /// What the pools have grown to.
    pub fn bytes(&self) -> u64 {
        self.pools.iter().map(|pool| pool.holders.len() as u64 * pool.unit_bytes).sum()
    }

    /// The back end has taken all the numbers so far.
    pub fn confirm(&mut self) {
        self.pools.iter_mut().for_each(|pool| pool.granted = pool.holders.len());
    }

    /// The back end has not taken the newest numbers, which are free again.
    pub fn shrink(&mut self) {
        self.pools.iter_mut().for_each(Pool::shrink);
    }

    /// The back end had no memory for the newest numbers, which are free again. Says whether there were any.
    pub fn refute(&mut self) -> bool {
        let refused = self.bytes();
        self.shrink();
        let grew = self.bytes() < refused;
        if grew {
            self.ceiling_bytes = refused - 1;
        }
        grew
    }

    /// The back end has given up all its pages and slots, none of which was held.
    pub fn forget(&mut self) {
        self.pools.iter_mut().for_each(|pool| pool.granted = 0);
        self.shrink();
    }
}
