//! Every key that a preset may have, and what comes of it. The checks and the JSON Schema both read this table.

mod inference;
mod loading;
mod shared;

use crate::kind::Kind::{self, Any, Either, List, Only, Text, Whole};

/// One key of an object, or several that are treated alike.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    /// With spaces between them.
    pub names: &'static str,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// An object with keys of its own.
    Section(&'static [Key]),
    /// It says something about the file, and nothing about a run.
    Describes(Kind),
    /// It is honoured through a setting.
    Sets(Setting, Kind),
    /// It is honoured as the engine is, whichever of these values it has.
    Holds(Kind),
    /// It only tunes Doppler's internals.
    Tunes(Kind),
}

/// What a key can set. Doppler has two keys for some.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setting {
    Prompt,
    ChatTemplate,
    MaxTokens,
    Temperature,
    GreedyThreshold,
    TopK,
    TopP,
    MinP,
    RepetitionPenalty,
    RepetitionWindow,
    PresencePenalty,
    FrequencyPenalty,
    Seed,
    StopStrings,
    StopTokens,
    Pooling,
    Context,
    KvType,
    CacheWindow,
    BatchSize,
    ReadbackInterval,
    NoCommandBatching,
    NoMultiToken,
    Speculates,
    DraftTokens,
    Guard,
    VerifyHashes,
    LogLevel,
    Traces,
    TraceCategories,
    TraceLayers,
    TraceSteps,
    TraceFile,
    Probes,
    Profiler,
    ProfilesCalls,
    LayerPlan,
    ModelOverrides,
    NormalizesExperts,
}

pub(crate) const EXTENDS: Kind = Either(&[Text, List(&Text)], "a name or a list of names");

/// The bound on whole numbers, which must fit wasm's `usize`.
const MOST: f64 = u32::MAX as f64;
const COUNT: Kind = Whole(0.0, MOST);
const POSITIVE: Kind = Whole(1.0, MOST);

pub(crate) const ROOT: &[Key] = &[
    Key {
        names: "$schema id name description intent stability owner createdAtUtc deprecatedAtUtc replacementId",
        role: Role::Describes(Text),
    },
    Key { names: "extends", role: Role::Describes(EXTENDS) },
    tunes("model"),
    section(
        "runtime",
        &[
            section("inference", inference::KEYS),
            section("shared", shared::KEYS),
            section("loading", loading::KEYS),
            section("emulation", EMULATION),
        ],
    ),
];

const EMULATION: &[Key] = &[
    holds("enabled", Only("[false]", "models run on the real device, and no other is emulated")),
    tunes("targetChip timingMode gpuSpec cpuSpec topology nvlink nvlinkC2C parallelism timingScaling localResources"),
    tunes("opfsRootPath maxActiveWorkingSetBytes statsEnabled logOperations"),
];

const fn section(names: &'static str, keys: &'static [Key]) -> Key {
    Key { names, role: Role::Section(keys) }
}

const fn sets(names: &'static str, setting: Setting, kind: Kind) -> Key {
    Key { names, role: Role::Sets(setting, kind) }
}

const fn holds(names: &'static str, kind: Kind) -> Key {
    Key { names, role: Role::Holds(kind) }
}

/// What is under these keys is not looked at.
const fn tunes(names: &'static str) -> Key {
    Key { names, role: Role::Tunes(Any) }
}

/// The keys of a section one by one.
pub(crate) fn spelt_out(keys: &[Key]) -> (Vec<&'static str>, Vec<Role>) {
    keys.iter().flat_map(|key| key.names.split(' ').map(|name| (name, key.role))).unzip()
}
