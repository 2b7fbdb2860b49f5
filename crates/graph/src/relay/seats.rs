//! Which expert has which seat of a bank. The one that was used longest ago makes way, unless it is pinned.

#[derive(Debug)]
pub struct Seats {
    /// For each seat, its expert.
    taken: Vec<Option<usize>>,
    /// For each seat, when it was last used.
    used: Vec<u64>,
    pinned: Vec<usize>,
    clock: u64,
}

impl Seats {
    pub fn new(count: usize) -> Self {
        Self { taken: vec![None; count], used: vec![0; count], pinned: Vec::new(), clock: 0 }
    }

    pub fn find(&self, expert: usize) -> Option<usize> {
        self.taken.iter().position(|&taken| taken == Some(expert))
    }

    /// Replaces the pinned experts. At least one seat must be left for others.
    pub fn pin(&mut self, experts: &[usize]) {
        assert!(experts.len() < self.taken.len());
        self.pinned = experts.to_vec();
    }

    /// Begins a round, in which no expert that is touched or seated loses its seat.
    pub fn begin_round(&mut self) {
        self.clock += 1;
    }

    pub fn touch(&mut self, seat: usize) {
        self.used[seat] = self.clock;
    }

    /// Empties a seat, if the round has one left, and says whether an expert had it.
    pub fn vacate(&mut self) -> Option<(usize, bool)> {
        let is_pinned = |seat: usize| self.taken[seat].is_some_and(|expert| self.pinned.contains(&expert));
        let free = (0..self.taken.len()).filter(|&seat| self.used[seat] < self.clock && !is_pinned(seat));
        let seat = free.min_by_key(|&seat| self.taken[seat].map(|_| self.used[seat]))?;
        Some((seat, self.taken[seat].take().is_some()))
    }

    /// To be called once the expert's weights are in the seat, so that a failed read leaves it empty.
    pub fn seat(&mut self, seat: usize, expert: usize) {
        self.taken[seat] = Some(expert);
        self.touch(seat);
    }
}

#[cfg(test)]
mod tests {
    use super::Seats;

    /// Uses each expert in a round of its own, and gives those that were not there.
    fn misses(seats: &mut Seats, experts: &[usize]) -> Vec<usize> {
        let missed = experts.iter().copied().filter(|&expert| {
            seats.begin_round();
            let found = seats.find(expert);
            let seat = found.unwrap_or_else(|| seats.vacate().unwrap().0);
            seats.seat(seat, expert);
            found.is_none()
        });
        missed.collect()
    }

    #[test]
    fn the_least_recently_used_makes_way_unless_it_is_pinned() {
        assert_eq!(misses(&mut Seats::new(3), &[1, 2, 3, 1, 4, 1, 3, 2, 4]), [1, 2, 3, 4, 2, 4]);
        let mut seats = Seats::new(2);
        seats.pin(&[1]);
        assert_eq!(misses(&mut seats, &[1, 2, 3, 2, 1]), [1, 2, 3, 2]);
        seats.pin(&[]);
        assert_eq!(misses(&mut seats, &[2, 3, 1]), [3, 1]);
    }

    #[test]
    fn a_round_keeps_its_own_experts() {
        let mut seats = Seats::new(1);
        seats.begin_round();
        assert_eq!(seats.vacate(), Some((0, false)));
        seats.seat(0, 7);
        assert_eq!(seats.vacate(), None);
        seats.begin_round();
        assert_eq!(seats.vacate(), Some((0, true)));
    }
}
