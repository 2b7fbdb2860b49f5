//! Integer dot products with unpacked groups of weights, compiled once for all formats whose groups are alike.
//!
//! With weights `scale · q − offset` and inputs `step · x`, a group gives `scale · step · Σ q·x − offset · Σ step·x`.
//! A tile holds, for each group, pairs of vectors: the bytes of `q` four columns at a time, the scales, and the negated
//! offsets.

use std::ops::Range;

use super::{
    ahead::Ahead,
    input::{self, MASK_COLS, REMAINDER_SCALE, SCALED_TOGETHER, Tokens},
    product::Tile,
};
use crate::simd::{Simd, unroll};

/// Groups of `LEN` weights, 16 or 32, whose `q` are unsigned and have at most `BITS` bits.
pub struct Groups<const LEN: usize, const BITS: usize>;

/// What a format needs of its [`Groups`].
pub trait Grouping: Tile {
    const LEN: usize;
    /// Pairs of vectors that a group takes in a tile.
    const PAIRS: usize = Self::LEN / 4 + 2;

    /// Whether `q` is made signed. Whole bytes would overflow a 16-bit sum at once, or be misread by a signed product.
    fn signed<S: Simd>() -> bool;

    /// `Σ q·x` of one group, spread over each band.
    ///
    /// # Safety
    /// `x` must point to a group of values.
    unsafe fn dot_runs<S: Simd>(s: S, runs: &[S::Ints], x: *const u8) -> S::Floats;
}

impl<const LEN: usize, const BITS: usize> Grouping for Groups<LEN, BITS> {
    const LEN: usize = LEN;

    #[inline(always)]
    fn signed<S: Simd>() -> bool {
        (S::NARROW_SUMS || S::SIGNED_DOT) && BITS == 8
    }

    #[inline(always)]
    unsafe fn dot_runs<S: Simd>(s: S, runs: &[S::Ints], x: *const u8) -> S::Floats {
        let mut dot = Dot { wide: s.splat_int(0), partial: s.splat_int(0) };
        unroll!(for run in 0..LEN / 16 => {
            // SAFETY: the caller vouches for the pointer.
            let x = unsafe { s.broadcast(x.add(16 * run)) };
            Self::accumulate(s, &mut dot, runs[run], x, run, LEN / 16);
        });
        s.convert(dot.wide)
    }
}

/// A running `Σ q·x` that widens its sums before they can overflow.
#[derive(Clone, Copy)]
struct Dot<S: Simd> {
    wide: S::Ints,
    partial: S::Ints,
}

impl<const LEN: usize, const BITS: usize> Groups<LEN, BITS> {
    /// How many calls of [`Simd::dot`] a 16-bit sum is sure to survive.
    const NARROW_DEPTH: usize = i16::MAX as usize / (2 * ((1 << BITS) - 1) * input::LARGEST);

    /// Adds the products of round `round` of `rounds`. After the last, the total is in `dot.wide`.
    #[inline(always)]
    fn accumulate<S: Simd>(s: S, dot: &mut Dot<S>, q: S::Ints, x: S::Ints, round: usize, rounds: usize) {
        dot.partial = s.pin(if S::NARROW_SUMS && BITS == 8 { s.dot_signed(q, x) } else { s.dot(dot.partial, q, x) });
        if round + 1 == rounds || S::NARROW_SUMS && (round + 1).is_multiple_of(Self::NARROW_DEPTH.max(1)) {
            *dot = Dot { wide: s.add_ints(dot.wide, s.widen(dot.partial)), partial: s.splat_int(0) };
        }
    }

    /// `scale · Σ q·x` of one group of a tile, for tokens that are `stride` apart.
    ///
    /// # Safety
    /// `x` must point to a group of values in each token.
    #[inline(always)]
    unsafe fn multiply_group<S: Simd, const TOKENS: usize>(
        s: S,
        tile: &[f32],
        x: *const u8,
        stride: usize,
        mut beat: impl FnMut(),
    ) -> [[S::Floats; 2]; TOKENS] {
        let mut dots = [[Dot { wide: s.splat_int(0), partial: s.splat_int(0) }; 2]; TOKENS];
        let mut tokens = [x; TOKENS];
        unroll!(for token in 0..TOKENS => tokens[token] = s.anchor(x.wrapping_add(token * stride)));
        unroll!(for quad in 0..LEN / 4 => {
            beat();
            let q = pair(s, tile, quad);
            unroll!(for token in 0..TOKENS => {
                // SAFETY: the caller vouches for the pointer.
                let x = s.splat_int(unsafe { tokens[token].add(4 * quad).cast::<i32>().read_unaligned() });
                unroll!(for half in 0..2 => {
                    Self::accumulate(s, &mut dots[token][half], s.bits(q[half]), x, quad, LEN / 4);
                });
            });
            s.settle(dots);
        });
        let mut products = [pair(s, tile, LEN / 4); TOKENS];
        unroll!(for token in 0..TOKENS => unroll!(for half in 0..2 => {
            products[token][half] = s.mul(products[token][half], s.convert(dots[token][half].wide));
        }));
        products
    }

    #[inline(always)]
    fn multiply_tokens<S: Simd, const TOKENS: usize>(
        s: S,
        tile: &[f32],
        cols: &Range<usize>,
        input: &Tokens,
        first: usize,
        sums: &mut [f32],
        mut ahead: Ahead,
    ) {
        let (x, layout) = input.quantized(first, TOKENS);
        assert!(cols.end <= layout.cols);
        let (x, stride) = (x.as_ptr(), layout.stride());
        let (steps, x_sums) = (layout.scales(LEN), layout.sums(LEN));
        let mut totals = [[s.splat(0.0); 2]; TOKENS];
        let groups = cols.start / LEN..cols.end.div_ceil(LEN);
        for (group, tile) in groups.zip(tile.chunks_exact(Self::PAIRS * 2 * S::LANES)) {
            let tile = s.anchored(tile);
            let beat = std::convert::identity(
                #[inline(always)]
                || ahead.beat(s),
            );
            // SAFETY: the group is within the columns.
            let products = unsafe { Self::multiply_group::<S, TOKENS>(s, tile, x.add(group * LEN), stride, beat) };
            let offsets = pair(s, tile, LEN / 4 + 1);
            unroll!(for token in 0..TOKENS => unroll!(for half in 0..2 => {
                // SAFETY: so are its factors, which are aligned.
                let factor = |start: usize| unsafe { *x.add(token * stride + start).cast::<f32>().add(group) };
                let total = s.mul_add(offsets[half], s.splat(factor(x_sums)), totals[token][half]);
                totals[token][half] = s.mul_add(products[token][half], s.splat(factor(steps)), total);
            }));
        }
        let sums = &mut sums[..TOKENS * 2 * S::LANES];
        unroll!(for token in 0..TOKENS => add_pair(s, &mut sums[token * 2 * S::LANES..], totals[token]));
    }

    /// Adds the products with the remainders of one token.
    #[inline(always)]
    fn refine<S: Simd>(s: S, tile: &[f32], first_col: usize, input: &Tokens, token: usize, sums: &mut [f32]) {
        let (row, layout) = input.quantized(token, 1);
        assert!(first_col < layout.cols);
        // SAFETY: the row has that column.
        let (mut refined, mut totals) = (unsafe { layout.refined(row.as_ptr(), first_col) }, [s.splat(0.0); 2]);
        if refined == 0 {
            return;
        }
        while refined != 0 {
            let start = refined.trailing_zeros() as usize * SCALED_TOGETHER;
            let step = row[layout.scales(SCALED_TOGETHER)..].as_chunks().0[(first_col + start) / SCALED_TOGETHER];
            let step = s.splat(f32::from_ne_bytes(step) * REMAINDER_SCALE);
            for col in (start..start + SCALED_TOGETHER).step_by(LEN) {
                let group_len = Self::PAIRS * 2 * S::LANES;
                let tile = s.anchored(&tile[col / LEN * group_len..][..group_len]);
                let x = &row[layout.remainders() + first_col + col..][..LEN];
                // SAFETY: the slice is a group.
                let [products] = unsafe { Self::multiply_group(s, tile, x.as_ptr(), 0, || {}) };
                unroll!(for half in 0..2 => totals[half] = s.mul_add(products[half], step, totals[half]));
            }
            refined &= refined - 1;
        }
        add_pair(s, sums, totals);
    }
}

impl<const LEN: usize, const BITS: usize> Tile for Groups<LEN, BITS> {
    const COLS: usize = MASK_COLS;
    const BEAT_COLS: usize = 4;

    fn tokens<S: Simd>() -> usize {
        S::INT_TILE_TOKENS
    }

    #[inline(always)]
    fn multiply<S: Simd>(
        s: S,
        tile: &[f32],
        cols: Range<usize>,
        input: &Tokens,
        tokens: Range<usize>,
        sums: &mut [f32],
        ahead: Ahead,
    ) {
        let first = tokens.start;
        match tokens.len() {
            4 if const { S::INT_TILE_TOKENS >= 4 } => {
                Self::multiply_tokens::<S, 4>(s, tile, &cols, input, first, sums, ahead)
            }
            3 if const { S::INT_TILE_TOKENS >= 3 } => {
                Self::multiply_tokens::<S, 3>(s, tile, &cols, input, first, sums, ahead)
            }
            2 if const { S::INT_TILE_TOKENS >= 2 } => {
                Self::multiply_tokens::<S, 2>(s, tile, &cols, input, first, sums, ahead)
            }
            _ => Self::multiply_tokens::<S, 1>(s, tile, &cols, input, first, sums, ahead),
        }
        for (token, sums) in tokens.zip(sums.chunks_exact_mut(2 * S::LANES)) {
            Self::refine(s, tile, cols.start, input, token, sums);
        }
    }
}

#[inline(always)]
fn pair<S: Simd>(s: S, pairs: &[f32], index: usize) -> [S::Floats; 2] {
    [s.read(&pairs[2 * index * S::LANES..]), s.read(&pairs[(2 * index + 1) * S::LANES..])]
}

#[inline(always)]
fn add_pair<S: Simd>(s: S, sums: &mut [f32], terms: [S::Floats; 2]) {
    let before = pair(s, sums, 0);
    unroll!(for half in 0..2 => s.write(&mut sums[half * S::LANES..], s.add(before[half], terms[half])));
}
