//! SentencePiece's normalisation, which a file holds as a trie from characters to what replaces them.
//!
//! ```text
//! u32 bytes of the trie | its units, u32 each (a double array, as in Darts-clone) | replacements, each ended by a 0
//! ```

use tokenizers::{NormalizerWrapper, normalizers::Precompiled};

use crate::words::MAX_REPLACEMENT_BYTES;

/// The library trusts every index in the trie, so they are checked here.
pub(crate) fn normalizer(map: &[u8]) -> Option<NormalizerWrapper> {
    let (len, rest) = map.split_first_chunk()?;
    let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
    let ((units, []), replacements) = (trie.as_chunks(), str::from_utf8(replacements).ok()?) else { return None };
    let unit = |index: usize| units.get(index).map(|bytes| u32::from_le_bytes(*bytes) as usize);
    let is_sound = |index: usize| {
        let own = unit(index)?;
        let (is_value, has_leaf) = (own >> 31 == 1 && index > 0, own & 1 << 8 != 0);
        let children = index ^ (own >> 10) << ((own & 1 << 9) >> 6);
        let starts_well = || Some(replacements.is_char_boundary(unit(children)? & !(1 << 31)));
        Some(is_value || children | 0xff < units.len() && (!has_leaf || starts_well()?))
    };
    let is_sound = (0..units.len().max(1)).all(|index| is_sound(index) == Some(true))
        && replacements.split('\0').all(|replacement| replacement.len() <= MAX_REPLACEMENT_BYTES);
    Precompiled::from(Some(map).filter(|_| is_sound)?).ok().map(Into::into)
}
