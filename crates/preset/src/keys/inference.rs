//! `runtime.inference`.

use super::{COUNT, Key, POSITIVE, Role, Setting::*, holds, section, sets, tunes};
use crate::kind::Kind::{self, *};

pub(super) const KEYS: &[Key] = &[
    sets("prompt", Prompt, Either(&[Text, MESSAGES, Record(&[("messages", MESSAGES)], 1)], "a string or messages")),
    section("chatTemplate", &[sets("enabled", ChatTemplate, Flag)]),
    section("batching", &[MAX_TOKENS, BATCH_SIZE, READBACK_INTERVAL, STOP_CHECK, RINGS]),
    section("sampling", SAMPLING),
    section("generation", GENERATION),
    section("compute", COMPUTE),
    section("kvcache", CACHE),
    section("session", SESSION),
    section("moe", &[section("routing", ROUTING), tunes("cache")]),
    section("speculative", SPECULATIVE),
    section("tokenizer", TOKENIZER),
    sets("pipeline", LayerPlan, Plan),
    sets("modelOverrides", ModelOverrides, Overrides),
    section("executionPatch", &[holds("set remove add", Only("[[]]", "it edits Doppler's kernels; use a layer plan"))]),
    section("largeWeights", &[tunes("enabled safetyRatio preferF16 lmHeadChunkRows")]),
    tunes("kernelPath kernelPathSource kernelPathPolicy debugTokens diffusion energy"),
];

const MESSAGES: Kind = List(&Record(&[("role", Text), ("content", Text)], 2));

/// Activations are f32, which is at least as precise as either.
const PRECISION: Kind = Choice(&["f16", "f32"]);
const SHARE: Kind = Number(0.0, 1.0);

const MAX_TOKENS: Key = sets("maxTokens", MaxTokens, POSITIVE);
const BATCH_SIZE: Key = sets("batchSize", BatchSize, POSITIVE);
const READBACK_INTERVAL: Key = sets("readbackInterval", ReadbackInterval, POSITIVE);
const NO_COMMAND_BATCHING: Key = sets("disableCommandBatching", NoCommandBatching, Flag);
/// Every token is checked, and nothing after a stop is kept.
const STOP_CHECK: Key = holds("stopCheckMode", Choice(&["batch", "per-token"]));
/// Each step in flight has buffers of its own, which are reused.
const RINGS: Key = holds("ringTokens ringStop ringStaging", POSITIVE);

const SAMPLING: &[Key] = &[
    sets("temperature", Temperature, Number(0.0, 1e6)),
    sets("greedyThreshold", GreedyThreshold, SHARE),
    sets("topK", TopK, COUNT),
    sets("topP", TopP, SHARE),
    sets("minP", MinP, SHARE),
    sets("repetitionPenalty", RepetitionPenalty, Number(1e-6, 1e6)),
    sets("repetitionPenaltyWindow", RepetitionWindow, COUNT),
    sets("presencePenalty", PresencePenalty, Number(-1e6, 1e6)),
    sets("frequencyPenalty", FrequencyPenalty, Number(-1e6, 1e6)),
    // JavaScript's numbers are exact up to here.
    sets("seed", Seed, Whole(0.0, 9_007_199_254_740_991.0)),
];

const GENERATION: &[Key] = &[
    MAX_TOKENS,
    sets("stopSequences", StopStrings, List(&Text)),
    sets("stopTokenIds", StopTokens, List(&COUNT)),
    sets("embeddingMode", Pooling, Choice(&["last", "mean"])),
    sets("useSpeculative", Speculates, Flag),
    sets("profile", ProfilesCalls, Flag),
    sets("disableMultiTokenDecode", NoMultiToken, Flag),
    NO_COMMAND_BATCHING,
    tunes("benchmark"),
];

const COMPUTE: &[Key] = &[
    holds("activationDtype", PRECISION),
    section(
        "rangeAwareSelectiveWidening",
        &[
            sets("enabled", Guard, Flag),
            holds("absThreshold", Only("[65500, 65504]", "the guard's threshold is the range of f16")),
            holds("includeNonFinite", Only("[true]", "values that are not finite are what the guard looks for")),
        ],
    ),
    tunes("largeModelParamThreshold paramEstimationMultiplier keepF32Weights deferredRoundingWindowTokens"),
];

const ONE_TIER: &str = "the cache has one tier, of plain pages";

const CACHE: &[Key] = &[
    sets("maxSeqLen", Context, POSITIVE),
    sets("kvDtype", KvType, PRECISION),
    sets("windowSize", CacheWindow, COUNT),
    holds("layout", Only(r#"["contiguous", "paged"]"#, ONE_TIER)),
    holds("pageSize", PageSize),
    holds("forceF32Softcap", Only("[false]", "the cache's type does not follow the model; set kvDtype to f32")),
    section(
        "tiering",
        &[
            holds("mode", Only(r#"["off"]"#, ONE_TIER)),
            section("compression", &[holds("mode", Only(r#"["none"]"#, ONE_TIER)), tunes("blockSize")]),
            tunes("hotWindow coldPageSize coldDtype gating"),
        ],
    ),
    tunes("gpuPagedFallbackMaxSeqLen bdpaVocabSize"),
];

const SESSION: &[Key] = &[
    section(
        "compute",
        &[
            section("defaults", &[holds("activationDtype mathDtype accumDtype outputDtype", PRECISION)]),
            tunes("kernelProfiles"),
        ],
    ),
    section("kvcache", CACHE),
    section("decodeLoop", &[BATCH_SIZE, READBACK_INTERVAL, STOP_CHECK, RINGS, NO_COMMAND_BATCHING]),
];

const ROUTING: &[Key] = &[
    sets("normalizeWeights", NormalizesExperts, Flag),
    holds("routerDtype", PRECISION),
    // Doppler too takes these from the model.
    tunes("numExperts topK"),
    tunes("maxTokensPerExpert maxTokensPerExpertHeadroom maxTokensPerExpertMin maxTokensPerExpertCap"),
];

const SPECULATIVE: &[Key] = &[
    sets("numDraftTokens", DraftTokens, COUNT),
    holds("enableTreeDraft", Only("[false]", "a draft is one run of tokens")),
    // A draft never changes a reply.
    tunes("maxRejectionRetries temperature randomSeed"),
];

/// Doppler's defaults, for tokenizers that have no rule of their own. Any other value asks for other tokens.
const TOKENIZER: &[Key] = &[
    Key { names: "addBosToken deferSpecialTokens", role: Role::Tunes(Only("[true]", OWN_RULES)) },
    Key { names: "addEosToken", role: Role::Tunes(Only("[false]", OWN_RULES)) },
    Key { names: "addSpacePrefix", role: Role::Tunes(Only("[null]", OWN_RULES)) },
];

const OWN_RULES: &str = "the model's own tokenizer decides that";
