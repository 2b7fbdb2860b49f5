//! Gives each picture of a prompt as many tokens as it takes. Only their headers are needed for that.

use std::{iter, ops::Range};

use blueshift_text::PICTURE_TOKEN;

use super::Placed;
use crate::{Error, ErrorKind, Model, Picture, Result};

/// Of all pictures in a prompt. A small file can hold very many, and each takes time to decode.
const MOST_PIXELS: u64 = 16 * Picture::MAX_PIXELS;

/// A prompt's tokens, with all those of its pictures.
#[derive(Default)]
pub struct Spread {
    pub ids: Vec<u32>,
    spots: Vec<Spot>,
    /// Pixels along the side of a token.
    side: usize,
}

struct Spot {
    picture: Picture,
    /// Tokens across and down.
    grid: [usize; 2],
    /// Its tokens among the ids that were given.
    given: Range<usize>,
    start: usize,
}

impl Spread {
    /// In `given`, a picture has one token for its place, or all of its tokens already.
    pub fn new(model: &Model, given: &[u32], pictures: Vec<Picture>) -> Result<Self> {
        if pictures.is_empty() {
            return Ok(Self { ids: given.to_vec(), ..Self::default() });
        }
        let pixels: u64 = pictures.iter().map(|own| u64::from(own.width()) * u64::from(own.height())).sum();
        if pixels > MOST_PIXELS {
            let message = format!("the pictures have {pixels} pixels, and the limit is {MOST_PIXELS}; scale them down");
            return Err(Error::new(ErrorKind::Input, message));
        }
        let blueprint = model.blueprint()?;
        let token = blueprint.token.or_else(|| model.tokenizer().ok()?.inner.token_id(PICTURE_TOKEN));
        let absent = || Error::new(ErrorKind::Model, format!("the model has no token {PICTURE_TOKEN} for pictures"));
        let (token, count) = (token.ok_or_else(absent)?, pictures.len());
        let unmatched = |amount: &str| {
            let message = format!(
                "the prompt has {amount} places for pictures than the {count} given; each takes one {PICTURE_TOKEN} \
                 (id {token}), or one for each of its tokens"
            );
            Error::new(ErrorKind::Input, message)
        };

        let (mut spread, mut read) = (Self { side: blueprint.token_side(), ..Self::default() }, 0);
        for (index, picture) in pictures.into_iter().enumerate() {
            let grid = blueprint.grid(&picture).map_err(about(index, count))?;
            let first = read + given[read..].iter().position(|&id| id == token).ok_or_else(|| unmatched("fewer"))?;
            let len = grid[0] * grid[1];
            let is_spread = given.get(first..first + len).is_some_and(|ids| ids.iter().all(|&id| id == token));
            spread.ids.extend(&given[read..first]);
            read = first + if is_spread { len } else { 1 };
            spread.spots.push(Spot { picture, grid, given: first..read, start: spread.ids.len() });
            spread.ids.extend(iter::repeat_n(token, len));
        }
        if given[read..].contains(&token) {
            return Err(unmatched("more"));
        }
        spread.ids.extend(&given[read..]);
        Ok(spread)
    }

    /// What a length of the given ids has become.
    pub fn moved(&self, len: usize) -> usize {
        let before = self.spots.iter().rfind(|spot| spot.given.end <= len);
        before.map_or(len, |spot| spot.start + spot.grid[0] * spot.grid[1] + len - spot.given.end)
    }

    /// Decodes and resizes the pictures, and adds them to those of the `offset` tokens that come before the prompt.
    pub fn place(&self, offset: usize, placed: &mut Vec<Placed>) -> Result<()> {
        for (index, Spot { picture, grid, start, .. }) in self.spots.iter().enumerate() {
            let pixels =
                picture.fitted(grid.map(|tokens| tokens * self.side)).map_err(about(index, self.spots.len()))?;
            placed.push(Placed::new(pixels, self.side, offset + start, placed));
        }
        Ok(())
    }
}

/// Says which picture an error is about, if there are several.
fn about(index: usize, count: usize) -> impl Fn(Error) -> Error {
    move |error| if count > 1 { error.about(&format!("picture {} of {count}", index + 1)) } else { error }
}
