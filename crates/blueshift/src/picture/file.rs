//! PNG, JPEG and WebP files. A header is checked when a file is given, and its pixels are decoded when they are needed.

use std::{
    fs,
    io::{Cursor, Read},
    path::Path,
};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, metadata::Orientation};

use super::{Content, Picture, check_size, on_white, refusal};
use crate::{Error, ErrorKind, Result};

/// Enough for the most pixels, at four bytes each.
const MAX_FILE_BYTES: u64 = 320 << 20;

#[derive(PartialEq)]
pub struct File {
    bytes: Vec<u8>,
    format: ImageFormat,
    /// What errors call it. It may be empty.
    name: String,
}

impl Picture {
    /// Reads a PNG, JPEG or WebP file, as [`from_bytes`](Self::from_bytes) does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (name, mut bytes) = (path.as_ref().display().to_string(), Vec::new());
        let read = fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|error| Error::new(ErrorKind::Io, format!("cannot read {name}: {error}")))?;
        Self::from_file(bytes, &name).map_err(|error| error.about(&name))
    }

    /// The contents of a PNG, JPEG or WebP file. It is turned upright as its EXIF data says, and of an animation the first
    /// frame counts.
    ///
    /// This reads only the header, and refuses more than [`MAX_PIXELS`](Self::MAX_PIXELS). Damage to the pixels is an
    /// error of the call that takes the prompt.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::from_file(bytes.into(), "")
    }

    /// A file in a URL such as `data:image/png;base64,iVBOR…`. The bytes tell its type, whatever the URL says.
    pub(crate) fn from_url(url: &str) -> Result<Self> {
        let data = url.split_once(',').filter(|(head, _)| {
            let head = head.to_ascii_lowercase();
            head.starts_with("data:") && head.ends_with(";base64")
        });
        let absent = || refusal("must be a data URL, such as data:image/png;base64,…; no other URL is fetched");
        let letters = data.ok_or_else(absent)?.1.bytes().filter(|&byte| byte != b'=' && !byte.is_ascii_whitespace());
        let bytes = STANDARD_NO_PAD.decode(letters.collect::<Vec<_>>());
        Self::from_bytes(bytes.map_err(|_| refusal("has a data URL that is not valid base64"))?)
    }

    fn from_file(bytes: Vec<u8>, name: &str) -> Result<Self> {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};

        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(refusal(format_args!("is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let format = image::guess_format(&bytes)
            .ok()
            .filter(|format| matches!(format, ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP));
        let format = format.ok_or_else(|| refusal("is not a PNG, JPEG or WebP file; convert it to one of those"))?;
        let file = File { bytes, format, name: name.into() };
        let ((width, height), orientation) = file.open().map(|(decoder, turn)| (decoder.dimensions(), turn))?;
        let is_sideways = matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH);
        let size = if is_sideways { [height, width] } else { [width, height] };
        check_size(size)?;
        if format == ImageFormat::Jpeg && !is_whole_jpeg(&file.bytes) {
            return Err(damaged("the file ends too early"));
        }
        Ok(Self::new(size, Content::File(file)))
    }
}

impl File {
    /// As in a browser, EXIF data that makes no sense turns nothing.
    fn open(&self) -> Result<(impl ImageDecoder, Orientation)> {
        let reader = ImageReader::with_format(Cursor::new(&self.bytes), self.format);
        let mut decoder = reader.into_decoder().map_err(damaged)?;
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        Ok((decoder, orientation))
    }

    /// The upright pixels, as RGB.
    pub fn decode(&self) -> Result<Vec<u8>> {
        let (decoder, orientation) = self.open()?;
        let mut image = DynamicImage::from_decoder(decoder).map_err(|error| damaged(error).about(&self.name))?;
        image.apply_orientation(orientation);
        Ok(if image.color().has_alpha() {
            on_white(image.into_rgba8().into_raw())
        } else {
            image.into_rgb8().into_raw()
        })
    }
}

fn damaged(cause: impl ToString) -> Error {
    refusal(format_args!("is damaged: {}", cause.to_string().trim_end()))
}

/// Whether the marker for the end follows the first scan. The decoder would quietly fill in what is missing.
fn is_whole_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END: [u8; 2] = [0xff, 0xd9];

    // Segments are skipped whole, since a thumbnail in one has the same markers.
    let mut rest = &bytes[2..];
    loop {
        rest = match *rest {
            [0xff, START_OF_SCAN, ..] => return rest.windows(2).any(|pair| pair == END),
            [0xff, 0xc0..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ..] => &rest[1..],
            [] => return false,
        };
    }
}
