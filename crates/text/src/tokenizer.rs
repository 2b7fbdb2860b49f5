//! The tokenizer that every file format is translated into.
//!
//! Encoding cuts out added tokens, normalises and splits the rest into words (all by the `tokenizers` crate), then
//! merges each word. It never truncates or pads, whatever the files ask for.

use std::{collections::BTreeMap, fmt, sync::Arc};

use tokenizers::{
    AddedToken, AddedVocabulary, NormalizerWrapper, OffsetReferential, OffsetType, PreTokenizer, PreTokenizerWrapper,
    models::wordlevel::WordLevel,
};

use crate::{
    Chat, DecodeOptions, Detokenizer, Error, Result, bpe::Bpe, detokenizer::Spelling, template, vocabulary::Vocabulary,
};

/// A model's own tokenizer and chat template.
pub struct Tokenizer {
    pub(crate) splitter: Splitter,
    pub(crate) bpe: Bpe,
    pub(crate) vocabulary: Arc<Vocabulary>,
    pub(crate) spelling: Spelling,
    pub(crate) frame: Frame,
    pub(crate) end_tokens: Vec<u32>,
    /// `bos_token` and its like, as templates see them.
    pub(crate) named_tokens: BTreeMap<String, String>,
    /// Sources by name. They are parsed when used, so a broken one does not stand in the way of raw prompts.
    pub(crate) templates: BTreeMap<String, String>,
}

/// The special tokens that go around a raw text.
#[derive(Default)]
pub(crate) struct Frame {
    pub before: Vec<u32>,
    pub after: Vec<u32>,
}

/// Everything that comes before merging.
pub(crate) struct Splitter {
    added: AddedVocabulary,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
}

impl Splitter {
    pub fn new(
        added_tokens: Vec<(u32, AddedToken)>,
        normalizer: Option<NormalizerWrapper>,
        pre_tokenizer: Option<PreTokenizerWrapper>,
    ) -> tokenizers::Result<Self> {
        // `AddedVocabulary` asks a model for each token's id, so a model of just these tokens pins them.
        let ids = added_tokens.iter().map(|(id, token)| (token.content.clone(), *id)).collect();
        let model = WordLevel::builder().vocab(ids).build()?;
        let mut added = AddedVocabulary::new();
        added.add_tokens(added_tokens.into_iter().map(|(_, token)| token), &model, normalizer.as_ref())?;
        Ok(Self { added, normalizer, pre_tokenizer })
    }
}

impl Tokenizer {
    /// The ids of `text`. Special tokens written in it are recognised; `add_special` also puts the tokenizer's own
    /// around it, and must be off for the output of [`render`](Self::render), which has them already.
    pub fn encode(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        let Splitter { added, normalizer, pre_tokenizer } = &self.splitter;
        let mut words = added.extract_and_normalize(normalizer.as_ref(), text);
        if let Some(pre_tokenizer) = pre_tokenizer {
            pre_tokenizer.pre_tokenize(&mut words).map_err(|error| Error::Encode(error.to_string()))?;
        }
        let mut ids = Vec::new();
        for (word, _, added) in words.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            match added {
                Some(tokens) => ids.extend(tokens.iter().map(|token| token.id)),
                None => self.bpe.encode(&self.vocabulary, word, &mut ids),
            }
        }
        Ok(if add_special { [&self.frame.before[..], &ids, &self.frame.after].concat() } else { ids })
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
        let for_tools = chat.tools.and(self.templates.get("tool_use"));
        let own = for_tools.or(self.templates.get("default")).map(String::as_str);
        template::render(chat.template.or(own).ok_or(Error::NoTemplate)?, chat, &self.named_tokens)
    }

    /// The ids of the rendered conversation, with no second start token.
    pub fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>> {
        self.encode(&self.render(chat)?, false)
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

    /// The id of a token, written as in the vocabulary.
    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.vocabulary.id(token)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("vocab_size", &self.vocab_size()).finish_non_exhaustive()
    }
}
