//! Rotary position embedding (Su et al., 2021).

use std::borrow::Cow;

use crate::Graph;

/// The rotation of the first elements of a head: two for each frequency. The others stay as they are.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rope {
    /// Radians per position, for each pair of elements.
    pub inverse_frequencies: Vec<f32>,
    /// Which elements form a pair.
    pub pairing: Pairing,
    /// A factor on the rotated elements.
    pub magnitude: f32,
    /// How the frequencies change in a sequence longer than so many tokens.
    pub stretch: Option<(usize, Stretch)>,
    /// For each pair, the axis of a row's position that it turns with (M-RoPE). If empty, all turn with the first.
    #[doc(hidden)]
    pub axes: Vec<usize>,
}

/// Which of the rotated elements of a head turn together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pairing {
    /// `i` and `i + pairs`, as in transformers.
    Halves,
    /// `2i` and `2i + 1`, as in a Llama GGUF file.
    Adjacent,
}

impl Pairing {
    /// Other crates ask this, since they cannot match all variants. So a new one stops the build here.
    #[doc(hidden)]
    pub fn is_adjacent(self) -> bool {
        match self {
            Self::Halves => false,
            Self::Adjacent => true,
        }
    }
}

/// Frequencies for long sequences.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Stretch {
    /// LongRoPE: these take over, and what was cached with the others is void.
    Switch(Vec<f32>),
    /// Dynamic NTK scaling: the base grows with the length, and cached keys keep the rotation that they got.
    Dynamic {
        /// The base, up to the length at which the stretch begins.
        theta: f32,
        /// How fast it grows from there.
        factor: f32,
    },
}

/// A [`Rope`] at one length of sequence.
pub struct Rotation<'a> {
    inverse_frequencies: Cow<'a, [f32]>,
    magnitude: f32,
    axes: &'a [usize],
}

impl Rope {
    /// A rotation that keeps magnitudes, and is the same at any length.
    pub fn new(inverse_frequencies: Vec<f32>, pairing: Pairing) -> Self {
        Self { inverse_frequencies, pairing, magnitude: 1.0, stretch: None, axes: Vec::new() }
    }

    /// `theta^(−2i / width)` for each pair `i` of `width` elements, rounded to f32 at each step as in transformers.
    pub fn frequencies(theta: f32, width: usize) -> Vec<f32> {
        // In f64, so that the platform's `powf` does not decide the last bit.
        let power = |pair: usize| f64::from(theta).powf(f64::from((2 * pair) as f32 / width as f32));
        (0..width / 2).map(|pair| 1.0 / power(pair) as f32).collect()
    }

    /// The number of elements that are rotated.
    pub fn width(&self) -> usize {
        2 * self.inverse_frequencies.len()
    }

    /// The rotation in a sequence of `length` tokens.
    #[doc(hidden)]
    pub fn at(&self, length: usize) -> Rotation<'_> {
        let inverse_frequencies = match self.stretch.as_ref().filter(|(beyond, _)| length > *beyond) {
            None => Cow::from(&self.inverse_frequencies),
            Some((_, Stretch::Switch(long))) => long.into(),
            Some(&(beyond, Stretch::Dynamic { theta, factor })) => {
                let (width, factor) = (self.width() as f64, f64::from(factor));
                let growth = (factor * length as f64 / beyond as f64 - (factor - 1.0)).powf(width / (width - 2.0));
                Self::frequencies((f64::from(theta) * growth) as f32, self.width()).into()
            }
        };
        Rotation { inverse_frequencies, magnitude: self.magnitude, axes: &self.axes }
    }
}

impl Rotation<'_> {
    /// `[cos, sin]` for each pair. A pair `(a, b)` becomes `(a·cos − b·sin, b·cos + a·sin)`.
    ///
    /// The angle is rounded to f32 as transformers rounds it. Back ends all take their angles from here, since the
    /// sine of a GPU is only accurate near zero.
    pub fn turns(&self, position: [u32; 3]) -> impl Iterator<Item = [f32; 2]> {
        self.inverse_frequencies.iter().enumerate().map(move |(pair, frequency)| {
            let (sin, cos) = (position[self.axes.get(pair).copied().unwrap_or(0)] as f32 * frequency).sin_cos();
            [cos * self.magnitude, sin * self.magnitude]
        })
    }
}

/// What a model's [`Stretch`]es mean for its caches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretches {
    /// The longest sequence before a switch.
    switch: Option<usize>,
    /// The longest sequence before the base grows.
    growth: Option<usize>,
}

impl Graph {
    /// How the rotation depends on the length of a sequence.
    pub fn stretches(&self) -> Stretches {
        let first = |switches: bool| {
            let all = self.ropes.iter().filter_map(|rope| rope.stretch.as_ref());
            all.filter(|(_, stretch)| matches!(stretch, Stretch::Switch(_)) == switches)
                .map(|(beyond, _)| *beyond)
                .min()
        };
        Stretches { switch: first(true), growth: first(false) }
    }
}

impl Stretches {
    /// Equal for lengths that rotate alike, whose sequences may share cached keys.
    pub fn key(self, length: usize) -> usize {
        if self.grows_at(length) { length } else { self.switch.is_some_and(|edge| length > edge).into() }
    }

    /// Whether each further token changes the rotation from `length` on.
    pub fn grows_at(self, length: usize) -> bool {
        self.growth.is_some_and(|edge| length > edge)
    }

    /// Whether a sequence that grows to `length` must be read again from its start.
    pub fn void_at(self, length: usize) -> bool {
        self.switch.is_some_and(|edge| length == edge + 1)
    }
}
