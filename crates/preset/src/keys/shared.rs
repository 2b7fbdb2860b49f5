//! `runtime.shared`.

use super::{COUNT, Key, MOST, Setting::*, holds, section, sets, tunes};
use crate::kind::Kind::{self, *};

pub(super) const KEYS: &[Key] = &[
    section("debug", DEBUG),
    section("bufferPool", &[tunes("bucket limits alignment budget")]),
    tunes("benchmark harness tooling ecosystem platform kernelRegistry kernelThresholds kernelWarmup gpuCache memory"),
    tunes("tuner hotSwap intentBundle bridge"),
];

const DEBUG: &[Key] = &[
    section("logLevel", &[sets("defaultLogLevel", LogLevel, Choice(&crate::LogLevel::NAMES))]),
    section(
        "trace",
        &[
            sets("enabled", Traces, Flag),
            sets("categories", TraceCategories, List(&Selector)),
            sets("layers", TraceLayers, List(&COUNT)),
            sets("maxDecodeSteps", TraceSteps, COUNT),
            sets("file", TraceFile, Text),
        ],
    ),
    sets("probes", Probes, List(&PROBE)),
    section(
        "profiler",
        &[
            sets("enabled", Profiler, Flag),
            tunes("queryCapacity maxQueries defaultQueryLimit maxSamples maxDurationMs logEveryDecodeSteps"),
        ],
    ),
    section(
        "perfGuards",
        &[
            holds("allowGPUReadback", Only("[true]", "every token is read back from the device")),
            tunes("trackSubmitCount trackAllocations logExpensiveOps strictMode"),
        ],
    ),
    section("logOutput", &[tunes("stdout file append")]),
    tunes("logHistory pipeline loader matmul kernelTrace"),
];

const PROBE: Kind = Record(
    &[
        ("stage", Stage),
        ("dims", List(&COUNT)),
        ("id", Text),
        ("layers", List(&COUNT)),
        ("tokens", List(&Whole(-MOST, MOST))),
        ("category", Category),
    ],
    2,
);
