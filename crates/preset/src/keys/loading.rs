//! `runtime.loading`.

use super::{Key, Setting, section, sets, tunes};
use crate::kind::Kind::Flag;

pub(super) const KEYS: &[Key] = &[
    section(
        "shardCache",
        &[
            sets("verifyHashes", Setting::VerifyHashes, Flag),
            tunes("opfsEntries networkEntries moeMaxEntries maxConcurrentLoads"),
        ],
    ),
    section("storage", &[tunes("quota vramEstimation alignment backend")]),
    section(
        "distribution",
        &[
            tunes("concurrentDownloads maxRetries initialRetryDelayMs maxRetryDelayMs maxChunkSizeBytes cdnBasePath"),
            tunes("sourceOrder sourceMatrix sourceDecision antiRollback p2p progressUpdateIntervalMs"),
            tunes("requiredContentEncoding"),
        ],
    ),
    section("memoryManagement", &[tunes("flushIntervalLayers flushThresholdBytes gpuQueueFlushLayers logIntervalMs")]),
    section("prefetch", &[tunes("enabled layersAhead maxShards")]),
    section(
        "expertCache",
        &[
            tunes("defaultSizeBytes maxBufferPercentage maxBufferFallbackBytes evictionHighWatermark"),
            tunes("emergencyTrimToRatio gptOssPager"),
        ],
    ),
    tunes("opfsPath allowF32UpcastNonMatmul"),
];
