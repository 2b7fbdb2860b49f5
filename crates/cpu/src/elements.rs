//! Plain loops over the elements of rows, which the compiler vectorises.

/// `x += y`, for each element.
#[inline(always)]
pub fn add_to(x: &mut [f32], y: &[f32]) {
    x.iter_mut().zip(y).for_each(|(x, y)| *x += y);
}

/// Adds up in several lanes, so that each addition need not wait for the one before.
pub fn sum(x: &[f32]) -> f32 {
    let (mut lanes, (whole, rest)) = ([0.0; 16], x.as_chunks::<16>());
    whole.iter().for_each(|values| add_to(&mut lanes, values));
    lanes.iter().chain(rest).sum()
}

/// `x += factor · y`, for each element.
#[inline(always)]
pub fn add_scaled(x: &mut [f32], factor: f32, y: &[f32]) {
    x.iter_mut().zip(y).for_each(|(x, y)| *x += factor * y);
}

/// `x *= y`, for each element.
#[inline(always)]
pub fn multiply_by(x: &mut [f32], y: &[f32]) {
    x.iter_mut().zip(y).for_each(|(x, y)| *x *= y);
}
