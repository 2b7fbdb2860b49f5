//! Finds the line `scale · level + offset` that serves each group of weights best. A group has a lane to itself.
//!
//! A trial line gives each weight a level. Least squares then gives the best line for those levels, and its error, from
//! three sums. The trials put the ends of a group's range a little within or beyond the outermost levels.

use super::lanes::{LANES, Lanes};

/// How far within the lowest level the weight of the largest size is tried, where there is no offset.
const PEAK_INSETS: [f32; 8] = [0.0, -0.5, -0.25, 0.25, 0.7, 1.2, 1.8, 2.3];
/// The same for the least and the greatest weight, where there is one. Every pair is tried.
const END_INSETS: [f32; 4] = [0.0, -0.35, 0.3, 0.65];

/// The integers that a type stores for a weight.
#[derive(Clone, Copy)]
pub struct Levels {
    pub lowest: f32,
    pub highest: f32,
}

#[derive(Clone, Copy, Default)]
pub struct Line {
    pub scale: Lanes,
    pub offset: Lanes,
}

/// The line with the least error so far.
pub struct Best {
    pub line: Line,
    error: Lanes,
}

impl Best {
    #[inline(always)]
    pub fn new(line: Line) -> Self {
        Self { line, error: f32::INFINITY.into() }
    }

    /// An error that is NaN, as that of a group of equal weights may be, never wins.
    #[inline(always)]
    pub fn offer(&mut self, line: Line, error: Lanes) {
        self.line.scale = error.if_below(self.error, line.scale, self.line.scale);
        self.line.offset = error.if_below(self.error, line.offset, self.line.offset);
        self.error = error.min(self.error);
    }
}

/// Sums over a group of the levels `q` and the weights `x`, each term times its weight's importance.
#[derive(Default)]
struct Sums {
    q: Lanes,
    qq: Lanes,
    qx: Lanes,
}

/// Up to eight groups of `LEN` weights.
pub struct Groups<const LEN: usize> {
    levels: Levels,
    weights: [Lanes; LEN],
    /// What a weight's squared error counts for. Large weights matter more to a model, and padding not at all.
    importance: [Lanes; LEN],
    least: Lanes,
    greatest: Lanes,
    /// The sum of the importances.
    total: Lanes,
    /// The mean of the weights, by importance.
    mean: Lanes,
}

impl<const LEN: usize> Groups<LEN> {
    /// The last group may be short, and those after it are empty.
    #[cfg_attr(target_arch = "x86_64", inline(always))]
    pub fn new(values: &[f32], levels: Levels) -> Self {
        let mut weights = [Lanes::default(); LEN];
        let (whole, rest) = values.as_chunks::<LEN>();
        for (lane, group) in (0..LANES).zip(whole) {
            weights.iter_mut().zip(group).for_each(|(weights, &value)| weights.0[lane] = value);
        }
        let mut lens = Lanes::from(LEN as f32);
        if let Some(first) = rest.first() {
            // Padding repeats a real weight, which leaves the range as it is.
            (0..LEN).for_each(|i| weights[i].0[whole.len()] = *rest.get(i).unwrap_or(first));
            lens.0[whole.len()] = rest.len() as f32;
        }
        let real = |i: usize, value: Lanes| Lanes::from(i as f32).if_below(lens, value, Lanes::default());

        let (mut least, mut greatest, mut squares) = (weights[0], weights[0], Lanes::default());
        for (i, &x) in weights.iter().enumerate() {
            (least, greatest, squares) = (least.min(x), greatest.max(x), squares + real(i, x * x));
        }
        let typical = (squares / lens).sqrt().max(f32::MIN_POSITIVE);
        let (mut importance, mut total, mut sum) = (weights, Lanes::default(), Lanes::default());
        for (i, &x) in weights.iter().enumerate() {
            importance[i] = real(i, x.abs() / typical + 1.0);
            (total, sum) = (total + importance[i], sum + importance[i] * x);
        }
        Self { levels, weights, importance, least, greatest, total, mean: sum / total }
    }

    /// The best line with no offset. The scale is negative if that lets the largest weight have the lowest level.
    #[cfg_attr(target_arch = "x86_64", inline(always))]
    pub fn fit_scale(&self) -> Lanes {
        let (peak, zero) = (self.greatest.if_below(self.least.abs(), self.least, self.greatest), Lanes::default());
        let mut best = Best::new(Line { scale: peak / self.levels.lowest, offset: zero });
        for inset in PEAK_INSETS {
            let Sums { qq, qx, .. } = self.sums(Lanes::from(self.levels.lowest + inset) / peak, zero, zero);
            let scale = qx / qq;
            best.offer(Line { scale, offset: zero }, zero - scale * qx);
        }
        best.line.scale
    }

    /// The best line whose offset is at most `ceiling`. The lowest level must be 0.
    #[cfg_attr(target_arch = "x86_64", inline(always))]
    pub fn fit_line(&self, ceiling: f32) -> Line {
        let least = self.least.min(ceiling);
        let range = self.greatest - least;
        let mut best = Best::new(Line { scale: range / self.levels.highest, offset: least });
        for below in END_INSETS {
            for above in END_INSETS {
                let scale = range / (self.levels.highest - below - above);
                self.improve(Line { scale, offset: least - scale * below }, ceiling, &mut best);
            }
        }
        self.improve(best.line, ceiling, &mut best);
        best.line
    }

    #[cfg_attr(target_arch = "x86_64", inline(always))]
    fn improve(&self, trial: Line, ceiling: f32, best: &mut Best) {
        let sums = self.sums(Lanes::from(1.0) / trial.scale, trial.offset, self.mean);
        let mean_level = sums.q / self.total;
        let scale = sums.qx / (sums.qq - sums.q * mean_level);
        let offset = self.mean - scale * mean_level;
        let pinned = (sums.qx + sums.q * (self.mean - ceiling)) / sums.qq;
        let line = Line { scale: offset.if_below(ceiling.into(), scale, pinned), offset: offset.min(ceiling) };
        best.offer(line, self.error_from(&sums, line));
    }

    /// The error of a line as it is, less a constant of each group.
    #[cfg_attr(target_arch = "x86_64", inline(always))]
    pub fn error(&self, line: Line) -> Lanes {
        self.error_from(&self.sums(Lanes::from(1.0) / line.scale, line.offset, self.mean), line)
    }

    #[inline(always)]
    fn error_from(&self, sums: &Sums, Line { scale, offset }: Line) -> Lanes {
        let offset = offset - self.mean;
        scale * (scale * sums.qq + (offset * sums.q - sums.qx) * 2.0) + offset * offset * self.total
    }

    /// Gives each weight its nearest level. In the sums, weights count from `origin`, which keeps them small.
    #[inline(always)]
    fn sums(&self, inverse_scale: Lanes, offset: Lanes, origin: Lanes) -> Sums {
        let mut sums = Sums::default();
        for (&x, &importance) in self.weights.iter().zip(&self.importance) {
            let q = ((x - offset) * inverse_scale).round_within(self.levels.lowest, self.levels.highest);
            let counted = importance * q;
            sums = Sums { q: sums.q + counted, qq: sums.qq + counted * q, qx: sums.qx + counted * (x - origin) };
        }
        sums
    }
}
