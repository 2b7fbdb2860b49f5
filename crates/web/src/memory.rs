//! Plans and accounts of memory, as `web/src/types/memory.ts` types them.

use blueshift::{MemoryPlan, MemoryReport, MemorySample, MemoryUse};
use serde_json::Value;

use crate::output::{ms, object};

pub fn plan(plan: &MemoryPlan) -> Value {
    let place = |on_gpu| if on_gpu { "gpu" } else { "cpu" }.into();
    object(vec![
        ("summary", plan.to_string().into()),
        ("whole", plan.is_whole().into()),
        ("budgetBytes", plan.budget_bytes.into()),
        ("contextLength", plan.context.into()),
        ("gpuLayers", plan.gpu_layers.into()),
        ("cpuLayers", plan.cpu_layers.into()),
        ("embedding", place(plan.embedding_on_gpu)),
        ("head", place(plan.head_on_gpu)),
        ("cachedExperts", plan.cached_experts.into()),
        ("gpu", held(plan.gpu)),
        ("cpu", held(plan.cpu)),
    ])
}

pub fn report(report: &MemoryReport) -> Value {
    let side = |current, peak| object(vec![("current", held(current)), ("peak", held(peak))]);
    let experts = object(vec![
        ("hits", report.expert_hits.into()),
        ("misses", report.expert_misses.into()),
        ("evictions", report.expert_evictions.into()),
    ]);
    object(vec![
        ("gpu", side(report.gpu, report.gpu_peak)),
        ("cpu", side(report.cpu, report.cpu_peak)),
        ("experts", experts),
    ])
}

pub fn sample(sample: &MemorySample) -> Value {
    object(vec![
        ("timeMs", ms(sample.elapsed)),
        ("mark", sample.mark.into()),
        ("loadedBytes", sample.loaded_bytes.into()),
        ("gpu", held(sample.report.gpu)),
        ("cpu", held(sample.report.cpu)),
    ])
}

fn held(MemoryUse { weights, experts, cache, working, total, .. }: MemoryUse) -> Value {
    let kinds = [("weights", weights), ("experts", experts), ("cache", cache), ("working", working), ("total", total)];
    object(kinds.map(|(kind, bytes)| (kind, bytes.into())).into())
}
