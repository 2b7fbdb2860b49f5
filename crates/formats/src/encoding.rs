//! Text as editors and shells save it.

/// As much of a file as is UTF-8 or UTF-16, without its byte order mark, and whether that is all of it.
///
/// Settings start in ASCII, so UTF-16 shows even without its mark.
pub fn decode_text(bytes: Vec<u8>) -> (String, bool) {
    let unit: Option<fn([u8; 2]) -> u16> = match bytes[..] {
        // UTF-32 would pass for UTF-16.
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] | [0, 0, ..] => return (String::new(), false),
        [0xff, 0xfe, ..] | [_, 0, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, _, ..] => Some(u16::from_be_bytes),
        _ => None,
    };
    let (mut text, is_whole) = match unit {
        Some(unit) => {
            let units = bytes.as_chunks().0.iter().map(|&pair| unit(pair));
            let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
            let is_whole = 2 * text.encode_utf16().count() == bytes.len();
            (text, is_whole)
        }
        None => match String::from_utf8(bytes) {
            Ok(text) => (text, true),
            Err(error) => (error.as_bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid()).into(), false),
        },
    };
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    (text, is_whole)
}
