//! What differs between the kinds of vocabulary, for the files that do not spell it out as `tokenizer.json` does.

use tokenizers::{
    NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior,
    normalizers::{BertNormalizer, NFC, Prepend, Replace},
    pre_tokenizers::{
        bert::BertPreTokenizer,
        byte_level::ByteLevel,
        metaspace::{Metaspace, PrependScheme},
        split::SplitPattern,
        whitespace::WhitespaceSplit,
    },
};

use crate::{
    bpe::{Bpe, Ranking},
    detokenizer::Spelling,
    rules::Rule,
    unigram::Unigram,
    vocabulary::Vocabulary,
    word_piece::WordPiece,
    words::splitter,
};

/// The steps from a text to its ids, in their order, and the way back.
pub(crate) struct Scheme {
    pub normalizers: Vec<NormalizerWrapper>,
    pub pre_tokenizers: Vec<PreTokenizerWrapper>,
    pub model: Model,
    pub spelling: Spelling,
}

/// How a word becomes tokens.
pub(crate) enum Model {
    Bpe(Bpe),
    Unigram(Unigram),
    WordPiece(WordPiece),
}

impl Model {
    /// The token that stands for what cannot be spelt.
    pub fn unknown(&self) -> Option<u32> {
        match self {
            Self::Bpe(Bpe { unknown, .. }) | Self::Unigram(Unigram { unknown, .. }) => *unknown,
            Self::WordPiece(word_piece) => Some(word_piece.unknown),
        }
    }

    /// Appends the tokens of `word` to `ids`.
    pub fn encode(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) {
        match self {
            Self::Bpe(bpe) => bpe.encode(vocabulary, word, ids),
            Self::Unigram(unigram) => unigram.encode(vocabulary, word, ids),
            Self::WordPiece(word_piece) => word_piece.encode(vocabulary, word, ids),
        }
    }
}

/// Where a SentencePiece vocabulary puts a space that the text does not have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Prefix {
    Never,
    /// At the start and after each added token, as SentencePiece itself does.
    Always,
    /// In those places, unless there is one.
    WhereMissing,
    /// At the start, unless there is one.
    AtStart,
}

impl Scheme {
    pub fn byte_level(rule: &Rule, ranking: Ranking) -> Self {
        let splits = rule.patterns.iter().map(|pattern| isolate(pattern).expect("the rules are valid patterns"));
        let bpe =
            Bpe { ranking, whole_words: rule.whole_words, byte_fallback: false, unknown: None, fuse_unknown: false };
        Self {
            normalizers: Vec::from_iter(rule.compose.then(|| NFC.into())),
            pre_tokenizers: splits.chain([ByteLevel::new(false, false, false).into()]).collect(),
            model: Model::Bpe(bpe),
            spelling: Spelling { byte_level: true, ..Spelling::default() },
        }
    }

    pub fn sentence_piece(ranking: Ranking, prefix: Prefix, unknown: Option<u32>) -> Self {
        let mut normalizers = Vec::from_iter((prefix == Prefix::Always).then(|| Prepend::new("▁".into()).into()));
        normalizers.push(Replace::new(" ", "▁").expect("a space is a valid pattern").into());
        let places = match prefix {
            Prefix::Never | Prefix::Always => None,
            Prefix::WhereMissing => Some(PrependScheme::Always),
            Prefix::AtStart => Some(PrependScheme::First),
        };
        let leading_space = prefix != Prefix::Never;
        Self {
            normalizers,
            pre_tokenizers: Vec::from_iter(places.map(|places| Metaspace::new('▁', places, false).into())),
            model: Model::Bpe(Bpe { ranking, whole_words: false, byte_fallback: true, unknown, fuse_unknown: true }),
            spelling: Spelling { byte_tokens: true, space: Some('▁'), leading_space, ..Spelling::default() },
        }
    }

    /// As XLM-RoBERTa has it. If it `trims`, any run of white space counts as one space between words.
    pub fn unigram(unigram: Unigram, normalizer: Option<NormalizerWrapper>, leading_space: bool, trims: bool) -> Self {
        let places = if leading_space { PrependScheme::Always } else { PrependScheme::Never };
        let trim = (trims && leading_space).then(|| WhitespaceSplit.into());
        Self {
            normalizers: Vec::from_iter(normalizer),
            pre_tokenizers: trim.into_iter().chain([Metaspace::new('▁', places, true).into()]).collect(),
            model: Model::Unigram(unigram),
            spelling: Spelling { byte_tokens: true, space: Some('▁'), leading_space, ..Spelling::default() },
        }
    }

    /// Accents go with the capitals, unless `strip_accents` says otherwise.
    pub fn word_piece(unknown: u32, lowercase: bool, strip_accents: Option<bool>, cuts_chinese: bool) -> Self {
        Self {
            normalizers: vec![BertNormalizer::new(true, cuts_chinese, strip_accents, lowercase).into()],
            pre_tokenizers: vec![BertPreTokenizer.into()],
            model: Model::WordPiece(WordPiece { unknown, max_chars: WordPiece::MAX_CHARS }),
            spelling: Spelling { word_pieces: true, tidy: true, leading_space: true, ..Spelling::default() },
        }
    }
}

/// A step that makes a word of each match of `pattern`, and of what lies between them.
pub(crate) fn isolate(pattern: &str) -> tokenizers::Result<PreTokenizerWrapper> {
    Ok(splitter(SplitPattern::Regex(pattern.into()), SplitDelimiterBehavior::Isolated, false)?.into())
}
