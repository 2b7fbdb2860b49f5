//! From ids back to text, one token at a time.
//!
//! Each token is a fixed string of bytes, so a step never looks at earlier tokens. Whole decoding is this same stream
//! run to its end, which is why the two cannot differ.

use std::sync::Arc;

use tokenizers::decoders::wordpiece::cleanup;

use crate::{
    vocabulary::{Kind, Vocabulary},
    word_piece::CONTINUES,
};

/// How token texts stand for bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spelling {
    /// Each character of a learned token is one byte, in GPT-2's printable alphabet.
    pub byte_level: bool,
    /// `<0xNN>` is that byte.
    pub byte_tokens: bool,
    /// This character is a space.
    pub space: Option<char>,
    /// A token that does not continue a word has a space before it.
    pub word_pieces: bool,
    /// But not one that is punctuation.
    pub tidy: bool,
    /// Encoding put a space before the text.
    pub leading_space: bool,
}

impl Spelling {
    pub fn append(&self, text: &str, kind: Kind, bytes: &mut Vec<u8>) {
        if let Some(byte) = self.byte_tokens.then(|| byte_token(text)).flatten() {
            bytes.push(byte);
        } else if self.word_pieces && kind != Kind::Unused {
            let text = text.strip_prefix(CONTINUES).map_or_else(|| format!(" {text}"), String::from);
            bytes.extend(if self.tidy { cleanup(&text) } else { text }.bytes());
        } else if self.byte_level && kind == Kind::Learned && text.chars().all(|c| alphabet_byte(c).is_some()) {
            bytes.extend(text.chars().filter_map(alphabet_byte));
        } else {
            for character in text.chars().map(|c| if Some(c) == self.space { ' ' } else { c }) {
                bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
        }
    }
}

pub(crate) fn byte_token(text: &str) -> Option<u8> {
    let digits = text.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Printable Latin-1 characters stand for themselves; the other 68 bytes are numbered from U+0100.
fn alphabet_byte(character: char) -> Option<u8> {
    match u32::from(character) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    }
}

/// The character that stands for each byte.
pub(crate) fn alphabet() -> [char; 256] {
    let mut alphabet = ['\0'; 256];
    for (byte, character) in ('!'..='\u{143}').filter_map(|c| Some((alphabet_byte(c)?, c))) {
        alphabet[usize::from(byte)] = character;
    }
    alphabet
}

/// Choices for decoding. The default is that of transformers' `decode`.
#[derive(Clone, Copy, Debug, Default)]
pub struct DecodeOptions {
    /// Leave out special tokens.
    pub skip_special: bool,
    /// The ids continue a text, so a first space is real and not the one that SentencePiece puts before a text.
    pub continuation: bool,
}

/// Turns a stream of ids into chunks of whole characters. Bytes that can never be UTF-8 become U+FFFD.
#[derive(Clone)]
pub struct Detokenizer {
    vocabulary: Arc<Vocabulary>,
    spelling: Spelling,
    skip_special: bool,
    strip_space: bool,
    /// The start of a character: at most three bytes between calls.
    pending: Vec<u8>,
}

impl Detokenizer {
    pub(crate) fn new(vocabulary: Arc<Vocabulary>, spelling: Spelling, options: DecodeOptions) -> Self {
        let strip_space = spelling.leading_space && !options.continuation;
        Self { vocabulary, spelling, skip_special: options.skip_special, strip_space, pending: Vec::new() }
    }

    /// The text that `id` completes, possibly none. An id with no token, such as an embedding's padding, has no text.
    pub fn push(&mut self, id: u32) -> String {
        let kind = self.vocabulary.kind(id);
        if !(self.skip_special && kind == Kind::Special) {
            self.spelling.append(self.vocabulary.text(id), kind, &mut self.pending);
        }
        if !self.pending.is_empty() && std::mem::take(&mut self.strip_space) && self.pending[0] == b' ' {
            self.pending.remove(0);
        }
        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        self.release(self.pending.len() - if unfinished { tail.len() } else { 0 })
    }

    /// The bytes that `id` stands for, even if it is special.
    pub fn bytes(&self, id: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.spelling.append(self.vocabulary.text(id), self.vocabulary.kind(id), &mut bytes);
        bytes
    }

    /// Ends the stream: U+FFFD if it stopped inside a character, else nothing.
    pub fn finish(&mut self) -> String {
        self.release(self.pending.len())
    }

    fn release(&mut self, bytes: usize) -> String {
        String::from_utf8_lossy(self.pending.drain(..bytes).as_slice()).into_owned()
    }
}
