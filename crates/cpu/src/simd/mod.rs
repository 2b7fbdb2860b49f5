//! What the fast kernels ask of an instruction set. Each set is one file.
//!
//! A vector is one or more *bands* of 16 bytes, and most operations keep within a band, as the hardware prefers. The
//! kernels put a different row of weights in each band, so a format is unpacked by the same code at any vector width.
//!
//! Everything beneath [`Simd::enter`] must be `#[inline(always)]`, closures too, or it is compiled without the wider
//! instructions.

/// Implements methods of [`Simd`] with intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_feature = "simd128"))]
macro_rules! intrinsics {
    ($self:ident; $($($keyword:ident)+ ($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "most of WebAssembly's intrinsics are safe")]
        $($keyword)+($self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `self` proves that the processor has the instructions, and callers vouch for their pointers.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
#[cfg(target_arch = "aarch64")]
pub mod neon;
#[cfg(any(test, not(target_feature = "simd128")))]
pub mod portable;
#[cfg(target_feature = "simd128")]
pub mod wasm;

/// The most f32 lanes that any vector has.
pub const MOST_LANES: usize = 16;

/// An address for each band of a vector. Those past [`Simd::BANDS`] are ignored.
pub type Bands = [*const u8; MOST_LANES / 4];

/// Proof that the processor has an instruction set.
///
/// The unsafe methods need their pointers to be valid for what they read or write, at any alignment.
pub trait Simd: Copy + Send + Sync + 'static {
    /// f32 lanes.
    type Floats: Copy;
    /// The same bits, as bytes or as 32-bit integers.
    type Ints: Copy;

    const BANDS: usize;
    const LANES: usize = 4 * Self::BANDS;
    /// Tokens whose integer sums stay in registers, two vectors each: 1, 2 or 4.
    const INT_TILE_TOKENS: usize;
    /// The same for rows of float sums: 4, 6 or 8.
    const FLOAT_TILE_ROWS: usize;
    /// The most tokens that are done sooner without a tile. On a Zen 5, tiles catch up at about 5 with AVX2, and at
    /// about 9 with AVX-512.
    const STREAMED_TOKENS: usize = 4;
    /// Whether [`dot`](Self::dot) keeps 16-bit sums, which overflow after a few calls.
    const NARROW_SUMS: bool;
    /// Whether it takes the bytes of both operands as signed.
    const SIGNED_DOT: bool = false;
    /// Whether it takes several instructions to convert f16.
    const SLOW_HALVES: bool = false;
    /// Whether any processor with this set [`has_pairs`](Self::has_pairs).
    const MAY_PAIR: bool = false;

    /// Runs `kernel` with the instructions enabled.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;
    /// Starts to bring any address near, without waiting for it.
    fn prefetch(self, address: *const u8);
    /// Gives `a`, and makes the compiler compute it here, as a whole vector, in order with other pins and prefetches.
    ///
    /// Left alone, LLVM runs a tile's chains of sums one after the other, spilling what they share, and gathers a
    /// loop's prefetches into one burst that stalls it.
    fn pin(self, a: Self::Ints) -> Self::Ints;

    fn splat(self, value: f32) -> Self::Floats;
    unsafe fn load(self, from: *const f32) -> Self::Floats;
    unsafe fn load_halves(self, from: *const half::f16) -> Self::Floats;
    unsafe fn store(self, to: *mut f32, a: Self::Floats);
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a · b + c`.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// Gives `b` where either is NaN.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Gives `b` where either is NaN.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sum_of_lanes(self, a: Self::Floats) -> f32;
    fn max_of_lanes(self, a: Self::Floats) -> f32;

    fn bits(self, a: Self::Floats) -> Self::Ints;
    fn with_bits(self, a: Self::Ints) -> Self::Floats;
    /// Converts signed integers.
    fn convert(self, a: Self::Ints) -> Self::Floats;
    /// Converts the first four f16 of each band.
    fn convert_halves(self, a: Self::Ints) -> Self::Floats;

    fn splat_int(self, value: i32) -> Self::Ints;
    /// The same 16 bytes in every band.
    unsafe fn broadcast(self, from: *const u8) -> Self::Ints;
    /// In each band, the 16 bytes at `offset` from its address.
    unsafe fn gather(self, from: Bands, offset: usize) -> Self::Ints;
    /// Stores the low byte of each lane.
    unsafe fn store_bytes(self, to: *mut u8, a: Self::Ints);
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn add_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn shift_left(self, a: Self::Ints, bits: i32) -> Self::Ints;
    /// Shifts in zeros.
    fn shift_right(self, a: Self::Ints, bits: i32) -> Self::Ints;
    /// Picks bytes from within each band. An index is under 16, or `0x80`, which gives zero.
    fn pick(self, a: Self::Ints, indices: Self::Ints) -> Self::Ints;
    /// Adds the byte of `b` to that of `a` wherever the byte of `flags` has the one bit of `mask`. No sum may overflow.
    fn add_where(self, a: Self::Ints, b: Self::Ints, flags: Self::Ints, mask: Self::Ints) -> Self::Ints;
    /// Within each band, `a₀ b₀ a₁ b₁` and `a₂ b₂ a₃ b₃`.
    fn interleave(self, a: Self::Ints, b: Self::Ints) -> [Self::Ints; 2];

    /// Adds to each lane of `sums` the products of its four unsigned and four signed bytes. With narrow sums, the
    /// unsigned ones must be under 128. See also [`SIGNED_DOT`](Self::SIGNED_DOT).
    fn dot(self, sums: Self::Ints, unsigned: Self::Ints, signed: Self::Ints) -> Self::Ints;
    /// Turns what [`dot`](Self::dot) gave into 32-bit integers.
    fn widen(self, sums: Self::Ints) -> Self::Ints;
    /// As one [`dot`](Self::dot) from zero, but all bytes are signed, and none of `b` is −128. Only for narrow sums.
    fn dot_signed(self, _a: Self::Ints, _b: Self::Ints) -> Self::Ints {
        unreachable!("wide sums need no other product")
    }

    /// Whether there is [`dot_pairs`](Self::dot_pairs).
    #[inline(always)]
    fn has_pairs(self) -> bool {
        false
    }
    /// Adds to each lane of `sums` the products of the two bf16 that `a` and `b` have there.
    ///
    /// # Safety
    /// The processor must [have](Self::has_pairs) it.
    unsafe fn dot_pairs(self, _a: Self::Floats, _b: Self::Floats, _sums: Self::Floats) -> Self::Floats {
        unreachable!("the processor has no product of bf16")
    }

    /// Makes the compiler compute all of `values` by here, where [`pin`](Self::pin) cannot do that for each.
    #[inline(always)]
    fn settle<T: Copy>(self, _values: T) {}

    /// Gives `address`, and makes the compiler reach what follows it by constant offsets from there.
    #[inline(always)]
    fn anchor<T>(self, address: *const T) -> *const T {
        address
    }

    #[inline(always)]
    fn anchored<T>(self, slice: &[T]) -> &[T] {
        // SAFETY: it is the same slice.
        unsafe { std::slice::from_raw_parts(self.anchor(slice.as_ptr()), slice.len()) }
    }

    #[inline(always)]
    fn splat_byte(self, value: u8) -> Self::Ints {
        self.splat_int(i32::from_ne_bytes([value; 4]))
    }

    #[inline(always)]
    fn constant(self, band: [u8; 16]) -> Self::Ints {
        // SAFETY: the array has 16 bytes.
        unsafe { self.broadcast(band.as_ptr()) }
    }

    /// [`pick`](Self::pick), alike in every band.
    #[inline(always)]
    fn shuffle(self, a: Self::Ints, indices: [u8; 16]) -> Self::Ints {
        self.pick(a, self.constant(indices))
    }

    /// Moves the first four and the last four 16-bit numbers of each band to the upper halves of lanes.
    #[inline(always)]
    fn raise_halves(self, a: Self::Ints) -> [Self::Ints; 2] {
        const O: u8 = 0x80;
        [
            self.shuffle(a, [O, O, 0, 1, O, O, 2, 3, O, O, 4, 5, O, O, 6, 7]),
            self.shuffle(a, [O, O, 8, 9, O, O, 10, 11, O, O, 12, 13, O, O, 14, 15]),
        ]
    }

    /// Fills each band with its own element `lane`.
    #[inline(always)]
    fn spread(self, a: Self::Floats, lane: usize) -> Self::Floats {
        let [w, x, y, z] = [4 * lane as u8, 4 * lane as u8 + 1, 4 * lane as u8 + 2, 4 * lane as u8 + 3];
        self.with_bits(self.shuffle(self.bits(a), [w, x, y, z, w, x, y, z, w, x, y, z, w, x, y, z]))
    }

    /// Transposes the 4 × 4 lanes that the vectors have in each band.
    #[inline(always)]
    fn transpose(self, [a, b, c, d]: [Self::Ints; 4]) -> [Self::Ints; 4] {
        let (even, odd) = (self.interleave(a, c), self.interleave(b, d));
        let ([first, second], [third, fourth]) = (self.interleave(even[0], odd[0]), self.interleave(even[1], odd[1]));
        [first, second, third, fourth]
    }

    #[inline(always)]
    fn read(self, from: &[f32]) -> Self::Floats {
        // SAFETY: the slice has been cut to a vector.
        unsafe { self.load(from[..Self::LANES].as_ptr()) }
    }

    #[inline(always)]
    fn write(self, to: &mut [f32], a: Self::Floats) {
        // SAFETY: the slice has been cut to a vector.
        unsafe { self.store(to[..Self::LANES].as_mut_ptr(), a) }
    }
}

/// Runs a block under [`Simd::enter`].
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {
        $simd.enter(
            #[inline(always)]
            || $body,
        )
    };
}

/// A loop of up to eight rounds that is always unrolled, so that the arrays it indexes can live in registers.
macro_rules! unroll {
    (for $index:ident in 0..$count:expr => $body:expr) => {{
        const { assert!($count <= 8) };
        #[allow(unused_mut, reason = "some bodies change what they capture")]
        let mut round = std::convert::identity(
            #[inline(always)]
            |$index: usize| $body,
        );
        $crate::simd::unroll!(round, $count, 0 1 2 3 4 5 6 7);
    }};
    ($round:ident, $count:expr, $($index:literal)*) => {$(
        if const { $index < $count } {
            $round($index);
        }
    )*};
}

pub(crate) use {unroll, vectorized};
