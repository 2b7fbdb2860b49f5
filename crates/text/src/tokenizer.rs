//! The tokenizer that every file format is translated into.
//!
//! Encoding cuts out added tokens, normalises and splits the rest into words (all by the `tokenizers` crate), then
//! encodes each word. It never truncates or pads, whatever the files ask for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use tokenizers::{
    AddedToken, AddedVocabulary, NormalizerWrapper, OffsetReferential, OffsetType, PreTokenizerWrapper,
    models::wordlevel::WordLevel, normalizers,
};

use crate::{
    Chat, DecodeOptions, Detokenizer, Error, Rendered, Result, ToolChoice,
    control::{self, GUARD, Openings},
    detokenizer::{Spelling, alphabet, byte_token},
    reply::{Format, TAGGED_JSON},
    scheme::{Model, Scheme},
    template,
    vocabulary::{Kind, Vocabulary},
    words::{self, Bounded},
};

/// A model's own tokenizer and chat template.
pub struct Tokenizer {
    pub(crate) added: AddedVocabulary,
    pub(crate) openings: Openings,
    pub(crate) normalizer: Option<NormalizerWrapper>,
    pub(crate) pre_tokenizers: Vec<PreTokenizerWrapper>,
    pub(crate) model: Model,
    pub(crate) vocabulary: Arc<Vocabulary>,
    pub(crate) spelling: Spelling,
    pub(crate) frame: Frame,
    pub(crate) end_tokens: Vec<u32>,
    pub(crate) named_tokens: BTreeMap<String, String>,
    /// Sources by name. They are parsed when used, so a broken one does not stand in the way of raw prompts.
    pub(crate) templates: BTreeMap<String, String>,
}

/// The tokens that have a part to play.
pub(crate) struct Markers {
    /// Those that are cut out of a text before it is split.
    pub added: Vec<(u32, AddedToken)>,
    pub frame: Frame,
    /// Those that end a reply.
    pub end: BTreeSet<u32>,
    /// `bos_token` and its like, as templates see them.
    pub named: BTreeMap<String, String>,
}

/// The special tokens that go around a raw text.
#[derive(Default)]
pub(crate) struct Frame {
    pub before: Vec<u32>,
    pub after: Vec<u32>,
    /// `None` leaves it to the kind of vocabulary.
    pub pair: Option<Pair>,
}

/// How two texts are put into one frame.
#[derive(Clone, Debug)]
pub struct Pair {
    /// The tokens that part them.
    pub between: Vec<u32>,
    /// Whether the second text, and what follows it, is of BERT's second type.
    pub is_typed: bool,
}

impl Tokenizer {
    pub(crate) fn new(
        vocabulary: Vocabulary,
        Scheme { normalizers, pre_tokenizers, model, spelling }: Scheme,
        markers: Markers,
        templates: BTreeMap<String, String>,
    ) -> std::result::Result<Self, String> {
        let normalizer = (!normalizers.is_empty()).then(|| normalizers::Sequence::new(normalizers).into());
        Ok(Self {
            openings: Openings::of(markers.added.iter().map(|(_, token)| &token.content[..])),
            added: added_vocabulary(markers.added, normalizer.as_ref()).map_err(|error| error.to_string())?,
            normalizer,
            pre_tokenizers,
            model,
            vocabulary: Arc::new(vocabulary),
            spelling,
            frame: markers.frame,
            end_tokens: Vec::from_iter(markers.end),
            named_tokens: markers.named,
            templates,
        })
    }

    /// The ids of `text`. Special tokens written in it are recognised; `add_special` also puts the tokenizer's own
    /// around it, and must be off for the output of [`render`](Self::render), which has them already.
    pub fn encode(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        let ids = self.encode_words(text, false)?;
        Ok(if add_special { [&self.frame.before[..], &ids, &self.frame.after].concat() } else { ids })
    }

    /// The special tokens that go before and after a raw text.
    pub fn frame(&self) -> [&[u32]; 2] {
        [&self.frame.before, &self.frame.after]
    }

    /// Where the files do not say, a WordPiece vocabulary does as BERT's, and any other as RoBERTa's.
    pub fn pair(&self) -> Pair {
        let is_typed = matches!(self.model, Model::WordPiece(_));
        let usual = || Pair { between: self.frame.after.repeat(if is_typed { 1 } else { 2 }), is_typed };
        self.frame.pair.clone().unwrap_or_else(usual)
    }

    /// The ids of a [`Rendered::guarded`] text, or of a part of it.
    pub fn encode_guarded(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_words(text, text.contains(GUARD))
    }

    fn encode_words(&self, text: &str, has_guards: bool) -> Result<Vec<u32>> {
        let mut words =
            Bounded::run(self.normalizer.as_ref(), |steps| self.added.extract_and_normalize(Some(steps), text))?;
        if has_guards {
            let unguarded = words.normalize(|word| {
                word.filter(control::unguard());
                Ok(())
            });
            unguarded.map_err(|error| Error::Encode(error.to_string()))?;
        }
        words::split(&mut words, &self.pre_tokenizers, text.len())?;
        let mut ids = Vec::new();
        for (word, _, added) in words.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            match added {
                Some(tokens) => ids.extend(tokens.iter().map(|token| token.id)),
                None if has_guards => self.encode_as_text(word, &mut ids),
                None => self.model.encode(&self.vocabulary, word, &mut ids),
            }
        }
        Ok(ids)
    }

    /// Some vocabularies can merge their way to a marker. It is then spelt letter by letter.
    fn encode_as_text(&self, word: &str, ids: &mut Vec<u32>) {
        let Self { model, vocabulary, .. } = self;
        let mut merged = Vec::new();
        model.encode(vocabulary, word, &mut merged);
        for id in merged {
            let (text, is_added) = (vocabulary.text(id), matches!(vocabulary.kind(id), Kind::Added | Kind::Special));
            if is_added && text.starts_with(['<', '[']) && Some(id) != model.unknown() && byte_token(text).is_none() {
                text.split_inclusive(|_| true).for_each(|letter| model.encode(vocabulary, letter, ids));
            } else {
                ids.push(id);
            }
        }
    }

    /// Tokens that give exactly this text in the middle of a reply, one for each byte or character.
    pub(crate) fn spell(&self, text: &str) -> Option<Vec<u32>> {
        let id = |character: char| self.vocabulary.id(character.encode_utf8(&mut [0; 4]));
        if self.spelling.byte_level {
            let alphabet = alphabet();
            return text.bytes().map(|byte| id(alphabet[usize::from(byte)])).collect();
        }
        let space = self.spelling.space.unwrap_or(' ');
        let by_character =
            || text.chars().map(|character| id(if character == ' ' { space } else { character })).collect();
        self.vocabulary.byte_tokens(text).or_else(by_character)
    }

    /// The text of `ids`. An id with no token has no text.
    pub fn decode(&self, ids: &[u32], options: DecodeOptions) -> String {
        let mut stream = self.detokenizer(options);
        let text: String = ids.iter().map(|&id| stream.push(id)).collect();
        text + &stream.finish()
    }

    /// A stream whose chunks, joined, equal [`decode`](Self::decode).
    pub fn detokenizer(&self, options: DecodeOptions) -> Detokenizer {
        Detokenizer::new(self.vocabulary.clone(), self.spelling, options)
    }

    /// Whether the model has a chat template of its own.
    pub fn has_template(&self) -> bool {
        !self.templates.is_empty()
    }

    /// The conversation as the prompt's text.
    pub fn render(&self, chat: &Chat) -> Result<String> {
        self.prepare(chat).map(|rendered| rendered.text())
    }

    /// The conversation as a prompt.
    pub fn prepare(&self, chat: &Chat) -> Result<Rendered> {
        let for_tools = chat.tools.and(self.templates.get("tool_use"));
        let own = for_tools.or(self.templates.get("default")).map(String::as_str);
        let source = chat.template.or(own).ok_or(Error::NoTemplate)?;
        // A model that knows of tools can be kept from them only by banning the token that opens a call.
        let format = Format::of_template(source).unwrap_or(&TAGGED_JSON);
        if chat.tools.is_some() && chat.tool_choice == ToolChoice::None && format.opening_token(self).is_none() {
            return self.prepare(&Chat { tools: None, ..chat.clone() });
        }
        template::render(source, chat, self)
    }

    /// The ids of the rendered conversation, with no second start token.
    pub fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>> {
        self.encode_guarded(&self.prepare(chat)?.guarded)
    }

    /// The tokens that end a reply according to the tokenizer's files, in ascending order. The checkpoint's
    /// [`Generation`](blueshift_formats::Generation) may declare more.
    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    /// One more than the largest id. The model's embedding may have more rows.
    pub fn vocab_size(&self) -> usize {
        self.vocabulary.len()
    }

    /// The first id that is another token to `other`, and both tokens. What only pads a vocabulary does not count.
    pub fn first_difference<'a>(&'a self, other: &'a Self) -> Option<(u32, [&'a str; 2])> {
        let token = |id| [self, other].map(|own| own.vocabulary.text(id));
        (0..self.vocab_size().max(other.vocab_size()) as u32).map(|id| (id, token(id))).find(|(_, [a, b])| a != b)
    }

    /// The id of a token, written as in the vocabulary.
    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.vocabulary.id(token)
    }
}

fn added_vocabulary(
    tokens: Vec<(u32, AddedToken)>,
    normalizer: Option<&NormalizerWrapper>,
) -> tokenizers::Result<AddedVocabulary> {
    // `AddedVocabulary` asks a model for each token's id, so a model of just these tokens pins them.
    let ids = tokens.iter().map(|(id, token)| (token.content.clone(), *id)).collect();
    let model = WordLevel::builder().vocab(ids).build()?;
    let mut added = AddedVocabulary::new();
    Bounded::run(normalizer, |steps| {
        added.add_tokens(tokens.into_iter().map(|(_, token)| token), &model, Some(steps))
    })??;
    Ok(added)
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("vocab_size", &self.vocab_size()).finish_non_exhaustive()
    }
}
