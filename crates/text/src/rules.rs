//! The rules by which byte-level vocabularies cut text into words.
//!
//! A GGUF file only names its rule, and `merges.txt` and tiktoken files leave it to a Python class. Each rule here is
//! the one in the `tokenizer.json` of the models that use that name, so that a model tokenizes alike in every format.

/// How a byte-level vocabulary cuts text into words.
pub(crate) struct Rule {
    /// The values of `tokenizer.ggml.pre` that mean this rule.
    pub names: &'static [&'static str],
    /// Applied in turn, each to the pieces that the last one left.
    pub patterns: &'static [&'static str],
    /// Compose to NFC first.
    pub compose: bool,
    /// A word that is itself a token is taken whole.
    pub whole_words: bool,
    /// The default of `tokenizer.ggml.add_bos_token`.
    pub add_bos: bool,
}

pub(crate) const GPT2: Rule =
    Rule { names: &["gpt-2", "phi-2"], patterns: &[GPT2_WORDS], compose: false, whole_words: false, add_bos: false };
/// Mamba has this one.
pub(crate) const NEOX: Rule = Rule { names: &["mpt", "olmo"], compose: true, ..GPT2 };
pub(crate) const QWEN2: Rule =
    Rule { names: &["qwen2", "deepseek-r1-qwen"], patterns: &[QWEN2_WORDS], compose: true, ..GPT2 };
pub(crate) const QWEN35: Rule = Rule { names: &["qwen35"], patterns: &[QWEN35_WORDS], ..QWEN2 };
pub(crate) const KIMI: Rule = Rule { names: &["kimi-k2"], patterns: &[KIMI_WORDS], whole_words: true, ..GPT2 };

pub(crate) const RULES: [Rule; 13] = [
    GPT2,
    NEOX,
    Rule { names: &["smollm", "starcoder", "refact"], patterns: &[r"\p{N}", GPT2_WORDS], ..GPT2 },
    Rule {
        names: &["llama-bpe", "llama3", "llama-v3", "lfm2"],
        patterns: &[LLAMA3_WORDS],
        whole_words: true,
        add_bos: true,
        ..GPT2
    },
    Rule { names: &["smaug-bpe", "dbrx"], patterns: &[LLAMA3_WORDS], ..GPT2 },
    QWEN2,
    QWEN35,
    Rule { names: &["tekken", "pixtral"], patterns: &[TEKKEN_WORDS], whole_words: true, add_bos: true, ..GPT2 },
    Rule { names: &["gpt-4o", "llama4"], patterns: &[GPT4O_WORDS], whole_words: true, ..GPT2 },
    Rule {
        names: &["deepseek-llm"],
        patterns: &[r"[\r\n]", DEEPSEEK_LETTERS, DEEPSEEK_PUNCTUATION, r"\s+$", DEEPSEEK_ASIAN, r"\p{N}+"],
        ..GPT2
    },
    Rule {
        names: &["deepseek-coder"],
        patterns: &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_ASIAN, r"\p{N}"],
        ..GPT2
    },
    Rule {
        names: &["deepseek-v3"],
        patterns: &[r"\p{N}{1,3}", r"[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+", DEEPSEEK3_WORDS],
        ..GPT2
    },
    KIMI,
];

const GPT2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

const LLAMA3_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const QWEN2_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// As Qwen 2, but a combining mark stays with its letter.
const QWEN35_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+",
    r"|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// In this and the next two, a capital after a small letter starts a new word.
const TEKKEN_WORDS: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const GPT4O_WORDS: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const KIMI_WORDS: &str = concat!(
    r"\p{Han}+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// DeepSeek lists its letters range by range. They are the letters that have a case, within these few.
const DEEPSEEK_LETTERS: &str = concat!(
    r"\s?[\x{295}[\p{Lu}\p{Ll}\p{Lt}&&[A-\x{556}\x{10a0}-\x{10c5}\x{13a0}-\x{13fd}\x{1c90}-\x{2cf3}\x{a640}-\x{a78e}",
    r"\x{ab70}-\x{104fb}\x{10c80}-\x{10cf2}\x{118a0}-\x{118df}\x{1e900}-\x{1e943}]]]+",
);
const DEEPSEEK_PUNCTUATION: &str = r"\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+";
const DEEPSEEK_ASIAN: &str = r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+";

const DEEPSEEK3_WORDS: &str = concat!(
    r"[[:punct:]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
