//! Pictures as callers give them, and as a model's processor has resized them.

#[cfg(feature = "native")]
mod file;
mod resize;

use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, OnceLock},
};

use sha2::{Digest, Sha256};

use crate::{Error, ErrorKind, Result};

/// A picture for a model that [sees](crate::ModelInfo::sees). Clones share their data.
///
/// What is transparent is laid on white. The model scales it to a size that suits it.
///
/// ```no_run
/// use blueshift::{Model, Options, Picture, Prompt};
///
/// let model = Model::load("Qwen/Qwen3.5-0.8B")?;
/// let prompt = Prompt::user("What is on the table?").image(Picture::open("kitchen.jpg")?);
/// println!("{}", model.generate(prompt, &Options::new())?.text);
/// # Ok::<(), blueshift::Error>(())
/// ```
#[derive(Clone)]
pub struct Picture(Arc<Shared>);

struct Shared {
    /// The width and the height, upright.
    size: [u32; 2],
    content: Content,
    /// What the first model made of it. A conversation brings its pictures again with each turn.
    fitted: OnceLock<Arc<Fitted>>,
}

#[derive(PartialEq)]
enum Content {
    Rgb(Vec<u8>),
    /// Decoded only once a prompt has been found to have room for it.
    #[cfg(feature = "native")]
    File(file::File),
}

/// A picture at the size that a model takes it in.
pub(crate) struct Fitted {
    /// The width and the height.
    pub size: [usize; 2],
    /// `[height, width, 3]`.
    pub rgb: Vec<u8>,
    /// Of both. Caches know a picture by it.
    pub digest: [u8; 32],
}

impl Fitted {
    pub fn new(size: [usize; 2], rgb: Vec<u8>) -> Self {
        let digest = Sha256::new().chain_update((size[0] as u64).to_le_bytes()).chain_update(&rgb).finalize().into();
        Self { size, rgb, digest }
    }
}

impl Picture {
    /// The most pixels in a picture: those of 8,192 by 8,192.
    pub const MAX_PIXELS: u64 = 1 << 26;

    /// A picture from its rows, top to bottom. A pixel is four bytes: red, green, blue, and an alpha that those have not
    /// been multiplied by.
    pub fn from_rgba(width: u32, height: u32, pixels: Vec<u8>) -> Result<Self> {
        let (expected, found) = (4 * check_size([width, height])?, pixels.len() as u64);
        if found != expected {
            return Err(refusal(format_args!("has {found} bytes, and {width} by {height} pixels take {expected}")));
        }
        Ok(Self::new([width, height], Content::Rgb(on_white(pixels))))
    }

    fn new(size: [u32; 2], content: Content) -> Self {
        Self(Shared { size, content, fitted: OnceLock::new() }.into())
    }

    /// In pixels, once it is upright.
    pub fn width(&self) -> u32 {
        self.0.size[0]
    }

    /// In pixels, once it is upright.
    pub fn height(&self) -> u32 {
        self.0.size[1]
    }

    /// Decodes it, and resizes it to this width and height.
    pub(crate) fn fitted(&self, size: [usize; 2]) -> Result<Arc<Fitted>> {
        let Shared { size: own, content, fitted } = &*self.0;
        if let Some(fitted) = fitted.get().filter(|fitted| fitted.size == size) {
            return Ok(fitted.clone());
        }
        let rgb = match content {
            Content::Rgb(rgb) => Cow::from(rgb),
            #[cfg(feature = "native")]
            Content::File(file) => file.decode()?.into(),
        };
        let new = Arc::new(Fitted::new(size, resize::bicubic(rgb, own.map(|side| side as usize), size)));
        _ = fitted.set(new.clone());
        Ok(new)
    }
}

impl PartialEq for Picture {
    fn eq(&self, other: &Self) -> bool {
        self.0.size == other.0.size && self.0.content == other.0.content
    }
}

impl fmt::Debug for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Picture").field("width", &self.width()).field("height", &self.height()).finish_non_exhaustive()
    }
}

/// The error for a picture that has a `problem`.
pub(crate) fn refusal(problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Input, format!("the picture {problem}"))
}

/// The number of pixels, if that is within the limit.
fn check_size([width, height]: [u32; 2]) -> Result<u64> {
    const MOST: u64 = Picture::MAX_PIXELS;
    match u64::from(width) * u64::from(height) {
        0 => Err(refusal("has no pixels")),
        pixels @ ..=MOST => Ok(pixels),
        _ => {
            Err(refusal(format_args!("has {width} by {height} pixels, and the limit is {MOST} in all; scale it down")))
        }
    }
}

/// From RGBA to RGB, in place.
fn on_white(mut pixels: Vec<u8>) -> Vec<u8> {
    let count = pixels.len() / 4;
    for pixel in 0..count {
        let alpha = u32::from(pixels[4 * pixel + 3]);
        for channel in 0..3 {
            let ink = u32::from(255 - pixels[4 * pixel + channel]) * alpha;
            pixels[3 * pixel + channel] = 255 - ((ink + 127) / 255) as u8;
        }
    }
    pixels.truncate(3 * count);
    pixels
}
