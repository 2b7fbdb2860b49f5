//! Eight floats that are worked on alike. No operation mixes lanes, so the compiler makes each one instruction.

use std::ops::{Add, Div, Mul, Sub};

pub const LANES: usize = 8;

/// Adding 1.5 · 2²³ to a small number rounds it to the nearest integer, which then fills the lowest bits.
pub const ROUNDER: f32 = 12_582_912.0;

#[derive(Clone, Copy, Default)]
pub struct Lanes(pub [f32; LANES]);

impl From<f32> for Lanes {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self([value; LANES])
    }
}

impl Lanes {
    #[inline(always)]
    fn zip(mut self, other: impl Into<Self>, function: impl Fn(f32, f32) -> f32) -> Self {
        self.0.iter_mut().zip(other.into().0).for_each(|(a, b)| *a = function(*a, b));
        self
    }

    /// Gives `other` for a NaN.
    #[inline(always)]
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.zip(other, |a, b| if a < b { a } else { b })
    }

    /// Gives `other` for a NaN.
    #[inline(always)]
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.zip(other, |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self.zip(self, |a, _| a.abs())
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        self.zip(self, |a, _| a.sqrt())
    }

    /// The nearest integer from `lowest` to `highest`.
    #[inline(always)]
    pub fn round_within(self, lowest: f32, highest: f32) -> Self {
        self.max(lowest).min(highest) + ROUNDER - ROUNDER
    }

    /// `then` in the lanes that are below those of `limit`, and `otherwise` in the rest.
    #[inline(always)]
    pub fn if_below(self, limit: Self, then: Self, mut otherwise: Self) -> Self {
        for lane in 0..LANES {
            otherwise.0[lane] = if self.0[lane] < limit.0[lane] { then.0[lane] } else { otherwise.0[lane] };
        }
        otherwise
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<Other: Into<Self>> $name<Other> for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Other) -> Self {
                self.zip(other, f32::$method)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);
