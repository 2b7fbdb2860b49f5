//! A snapshot as bytes. Numbers are little-endian.
//!
//! ```text
//! "BLUESNAP" | version u32 | model [32] | adapter [32], zeros for none | its scale f32 | bytes of a page's value u32
//! tokens u32 | their ids u32…
//! pictures u32 | for each: first token u32 | width u32 | height u32 | RGB      in version 2
//! rotation u32 u32 | pages, f16 or f32 | slots f32      unless there are no tokens
//! SHA-256 of all that
//! ```
//!
//! Only a snapshot with pictures has version 2. They are kept as the model took them, so that they can be read again.
//!
//! Pages come kind by kind in the order of their tokens, from the first that the last token sees. The slots are those
//! before and after the last token. [`Place`] defines the order within each.

use std::io::{self, Read, Write};

use blueshift_graph::{PAGE_TOKENS, Place};
use half::f16;
use sha2::{Digest, Sha256};

use crate::{
    Error, ErrorKind, Model, Result,
    cache::Rotation,
    engine::{Adaptation, Parcel},
    picture::Fitted,
    sampling::check_ids,
    schedule::{Goal, Text, Want},
    sequence::State,
    vision::Placed,
};

const MAGIC: &[u8; 8] = b"BLUESNAP";
const VERSION: u32 = 2;
const NO_ADAPTER: [u8; 32] = [0; 32];

pub async fn write(state: &State, out: &mut dyn Write) -> Result<()> {
    let State { model, text: text @ Text { tokens, pictures }, pin, adapter, .. } = state;
    let mut hash = Sha256::new();
    let mut put = |bytes: &[u8]| {
        hash.update(bytes);
        out.write_all(bytes).map_err(unwritable)
    };
    let (fingerprint, scale) = adapter.as_ref().map_or((NO_ADAPTER, 0.0), |own| (own.resident.fingerprint, own.scale));
    let is_half = model.0.caches_halves;
    let version = if pictures.is_empty() { 1 } else { VERSION };
    put(&[&MAGIC[..], &version.to_le_bytes(), &model.0.fingerprint, &fingerprint].concat())?;
    put(&words(&[&[scale.to_bits(), if is_half { 2 } else { 4 }, tokens.len() as u32], &tokens[..]].concat()))?;
    if !pictures.is_empty() {
        put(&words(&[pictures.len() as u32]))?;
    }
    for Placed { pixels, tokens, .. } in pictures {
        put(&words(&[tokens.start, pixels.size[0], pixels.size[1]].map(|number| number as u32)))?;
        put(&pixels.rgb)?;
    }

    let mut each = |parcel: Parcel<'_>| match parcel {
        Parcel::Rotation(Rotation { key, len }) => put(&words(&[key as u32, len as u32])),
        Parcel::Values(place, tokens, mut values) => {
            // The rest of a page may hold what another sequence has written there.
            for width in widths(model, place).filter(|_| matches!(place, Place::Page { .. })) {
                let part = values.split_off_mut(..width * PAGE_TOKENS).expect("a page has all its layers");
                part[width * tokens..].fill(0.0);
                put(&encode(part, is_half))?;
            }
            put(&encode(values, false))
        }
    };
    while !tokens.is_empty() && !pin.export(tokens.len(), adapter.as_ref(), &mut each).await? {
        let goal = Goal::Read { first: tokens.len(), want: Want::Logits };
        state.compute(text.clone(), Vec::new(), goal, async || true, &mut drop).await?;
    }
    out.write_all(&hash.finalize()).map_err(unwritable)
}

pub async fn read(model: &Model, from: &mut dyn Read) -> Result<State> {
    let mut from = Hashed { from, hash: Sha256::new() };
    if !matches!(from.array(), Ok(magic) if magic == *MAGIC) {
        return Err(Error::new(ErrorKind::Input, "this is not a Blueshift snapshot"));
    }
    let version = from.word()?;
    if !(1..=VERSION).contains(&version) {
        let message =
            format!("the snapshot has version {version}, and this build reads up to {VERSION}; update Blueshift");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if from.array()? != model.0.fingerprint {
        let message = "the snapshot is of another model, or of this one in another format or weight type";
        return Err(Error::new(ErrorKind::Input, message));
    }
    let (fingerprint, scale) = (from.array()?, f32::from_bits(from.word()?));
    if !scale.is_finite() {
        return Err(Error::new(ErrorKind::Input, "the snapshot is damaged: its adapter's scale is not finite"));
    }
    let adapter = (fingerprint != NO_ADAPTER).then(|| {
        let message = "the snapshot was made with an adapter that is not loaded; load that first";
        let resident = model.0.adapters.with_fingerprint(&fingerprint);
        resident.map(|resident| Adaptation { resident, scale }).ok_or_else(|| Error::new(ErrorKind::Input, message))
    });
    let mut state = State { adapter: adapter.transpose()?, ..State::new(model) };

    let (is_half, len) = (from.word()? == 2, from.word()? as usize);
    if len > model.context() {
        return Err(Error::too_long("the snapshot", len, model.context()));
    }
    state.text.tokens = (0..len).map(|_| from.word()).collect::<Result<_>>()?;
    check_ids("the snapshot", state.text.tokens.iter().copied(), model.info().vocab)?;
    for _ in 0..if version > 1 { from.word()? } else { 0 } {
        let picture = from.picture(model, &state.text)?;
        state.text.pictures.push(picture);
    }
    if len > 0 {
        let rotation = Rotation { key: from.word()? as usize, len: len.min(from.word()? as usize) };
        let mut next = |place| match place {
            Place::Page { .. } => from.values(widths(model, place).sum::<usize>() * PAGE_TOKENS, is_half),
            Place::Slot(_) => from.values(widths(model, place).sum(), false),
        };
        state.pin.import(&state.text, rotation, state.adapter.as_ref(), &mut next).await?;
        state.import = Some(state.pin.id);
    }
    if <[u8; 32]>::from(from.hash.clone().finalize()) != from.array()? {
        return Err(Error::new(ErrorKind::Input, "the snapshot is damaged: its checksum is wrong"));
    }
    Ok(state)
}

/// The values of each layer in a slot, or of one token's keys and then values for each layer in a page.
fn widths(model: &Model, place: Place) -> impl Iterator<Item = usize> {
    let graph = &model.info().state;
    let kind = if let Place::Page { kind, .. } = place { Some(kind) } else { None };
    let caches = graph.caches.iter().filter(move |cache| Some(cache.kind) == kind);
    let states = graph.states.iter().copied().filter(move |_| kind.is_none());
    caches.flat_map(|cache| [cache.kv_heads * cache.head_dim; 2]).chain(states)
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn encode(values: &[f32], is_half: bool) -> Vec<u8> {
    if is_half {
        values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect()
    } else {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }
}

/// Hashes what it reads.
struct Hashed<'a> {
    from: &'a mut dyn Read,
    hash: Sha256,
}

impl Hashed<'_> {
    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.from.read_exact(bytes).map_err(unreadable)?;
        self.hash.update(bytes);
        Ok(())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn word(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// The picture that follows those of `text`.
    fn picture(&mut self, model: &Model, text: &Text) -> Result<Placed> {
        let (start, size) = (self.word()? as usize, [self.word()? as usize, self.word()? as usize]);
        let (side, free) = (model.blueprint()?.token_side(), text.pictures.last().map_or(0, |last| last.tokens.end));
        let end = (size[0] / side).saturating_mul(size[1] / side).saturating_add(start);
        if start < free || end == start || end > text.tokens.len() || size.iter().any(|pixels| pixels % side != 0) {
            return Err(Error::new(ErrorKind::Input, "the snapshot is damaged: a picture does not fit its tokens"));
        }
        // It grows as it is read, since a few bytes can claim a picture as large as the context.
        let mut rgb = Vec::new();
        for _ in start..end {
            let filled = rgb.len();
            rgb.resize(filled + 3 * side * side, 0);
            self.fill(&mut rgb[filled..])?;
        }
        Ok(Placed::new(Fitted::new(size, rgb).into(), side, start, &text.pictures))
    }

    fn values(&mut self, count: usize, is_half: bool) -> Result<Vec<f32>> {
        let mut bytes = vec![0; count * if is_half { 2 } else { 4 }];
        self.fill(&mut bytes)?;
        Ok(if is_half {
            bytes.as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes).to_f32()).collect()
        } else {
            bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
        })
    }
}

pub fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::new(ErrorKind::Input, "the snapshot is damaged: it ends too early"),
        _ => Error::new(ErrorKind::Io, format!("cannot read the snapshot: {error}")),
    }
}

pub fn unwritable(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write the snapshot: {error}"))
}
