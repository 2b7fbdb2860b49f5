//! The fixed texts of a format, in which models take some liberties.
//!
//! A space or a line end stands for any whitespace or none. So does `~`, where there usually is none. `#` is an id.

/// In one place. It bounds how much text is held back, and read again with each chunk.
const MOST_SPACES: usize = 128;

/// Whether a text that may go on begins with a marker.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    /// With this many bytes.
    Yes(usize),
    Maybe,
    No,
}

pub(super) fn is_gap(character: char) -> bool {
    matches!(character, ' ' | '\n' | '~')
}

/// For a marker that is no pattern.
pub(super) fn exactly(text: &str, marker: &str) -> Found {
    match text.starts_with(marker) {
        true => Found::Yes(marker.len()),
        false if marker.starts_with(text) => Found::Maybe,
        false => Found::No,
    }
}

/// For a pattern with no id. Whitespace at its ends is left out.
pub(super) fn loosely(text: &str, pattern: &str) -> Found {
    let mut at = 0;
    for word in pattern.split(is_gap).filter(|word| !word.is_empty()) {
        if at > 0 {
            at += text[at..].bytes().take(MOST_SPACES).take_while(u8::is_ascii_whitespace).count();
        }
        match exactly(&text[at..], word) {
            Found::Yes(len) => at += len,
            other => return other,
        }
    }
    Found::Yes(at)
}

/// The usual text of a pattern.
pub(super) fn spell(pattern: &str) -> String {
    pattern.replace('~', "").replace('#', "0")
}

/// Cuts a pattern into gaps, ids, whatever could be one token, such as `<|call|>` or `[ARGS]`, and the text between.
pub(super) fn pieces(mut pattern: &str) -> impl Iterator<Item = &str> {
    let stands_alone = |character| is_gap(character) || character == '#';
    std::iter::from_fn(move || {
        let first = pattern.chars().next()?;
        let mut later = pattern.char_indices().skip(1);
        let len = match later.find(|&(_, c)| stands_alone(first) || stands_alone(c) || "<>[]".contains(c)) {
            Some((at, '>' | ']')) if "<[".contains(first) => at + 1,
            Some((at, _)) => at,
            None => pattern.len(),
        };
        let piece;
        (piece, pattern) = pattern.split_at(len);
        Some(piece)
    })
}
