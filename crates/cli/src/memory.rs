//! A model's memory, planned and held, as JSON and for people.

use anyhow::Result;
use blueshift::{MemoryPlan, MemoryReport, MemorySample, MemoryUse, Model};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::output::{note, table};

fn use_json(held: MemoryUse) -> Value {
    json!({
        "weight_bytes": held.weights,
        "expert_bytes": held.experts,
        "cache_bytes": held.cache,
        "working_bytes": held.working,
        "total_bytes": held.total,
    })
}

pub fn plan_json(plan: &MemoryPlan) -> Value {
    let side = |on_gpu| if on_gpu { "gpu" } else { "cpu" };
    json!({
        "device": plan.device.to_string(),
        "budget_bytes": plan.budget_bytes,
        "context": plan.context,
        "embedding": side(plan.embedding_on_gpu),
        "head": side(plan.head_on_gpu),
        "gpu_layers": plan.gpu_layers,
        "cpu_layers": plan.cpu_layers,
        "cached_experts": plan.cached_experts,
        "gpu": use_json(plan.gpu),
        "cpu": use_json(plan.cpu),
    })
}

/// Rows for a table of two columns.
pub fn plan_rows(plan: &MemoryPlan) -> Vec<(&'static str, String)> {
    let budget = plan.budget_bytes.map_or(String::new(), |bytes| format!(", with a budget of {}", HumanBytes(bytes)));
    let mut rows =
        vec![("device", format!("{}{budget}", plan.device)), ("plan", format!("{plan}; {} tokens", plan.context))];
    for (side, held) in [("on the GPU", plan.gpu), ("on the CPU", plan.cpu)].into_iter().filter(|side| side.1.total > 0)
    {
        let kinds = [(held.weights, "weights"), (held.experts, "experts"), (held.cache, "cache")];
        let kinds =
            kinds.iter().filter(|kind| kind.0 > 0).map(|&(bytes, kind)| format!("{} of {kind}", HumanBytes(bytes)));
        rows.push((side, kinds.collect::<Vec<_>>().join(", ")));
    }
    rows
}

pub fn report_json(model: &Model) -> Value {
    let sample = |MemorySample { elapsed, mark, loaded_bytes, report, .. }: &MemorySample| {
        let (gpu, cpu) = (use_json(report.gpu), use_json(report.cpu));
        json!({"elapsed_s": elapsed.as_secs_f64(), "mark": mark, "loaded_bytes": loaded_bytes, "gpu": gpu, "cpu": cpu})
    };
    let report = model.memory();
    json!({
        "plan": plan_json(model.plan()),
        "gpu": {"current": use_json(report.gpu), "peak": use_json(report.gpu_peak)},
        "cpu": {"current": use_json(report.cpu), "peak": use_json(report.cpu_peak)},
        "expert_cache": {"hits": report.expert_hits, "misses": report.expert_misses, "evictions": report.expert_evictions},
        "load_timeline": model.load_timeline().iter().map(sample).collect::<Vec<_>>(),
    })
}

/// Writes the course of the load, and the figures now, to standard error.
pub fn show_report(model: &Model) {
    let mut rows = vec![["", "", "weights", "experts", "cache", "working", "total"].map(String::from)];
    let mut add = |when: String, gpu: MemoryUse, cpu: MemoryUse| {
        for (side, held) in [("GPU", gpu), ("CPU", cpu)].into_iter().filter(|side| side.1.total > 0) {
            let [a, b, c, d, e] = [held.weights, held.experts, held.cache, held.working, held.total]
                .map(|bytes| HumanBytes(bytes).to_string());
            rows.push([when.clone(), side.into(), a, b, c, d, e]);
        }
    };
    for MemorySample { elapsed, mark, report, .. } in model.load_timeline() {
        add(format!("{:.2} s, {mark}", elapsed.as_secs_f64()), report.gpu, report.cpu);
    }
    let report @ MemoryReport { expert_hits, expert_misses, expert_evictions, .. } = model.memory();
    add("now".into(), report.gpu, report.cpu);
    add("peak".into(), report.gpu_peak, report.cpu_peak);
    table(&rows).for_each(note);
    if model.plan().cached_experts.is_some() {
        note(format_args!("experts: {expert_hits} hits, {expert_misses} misses, {expert_evictions} evictions"));
    }
}

/// `LAYER:EXPERT,EXPERT,…`
pub fn parse_pins(text: &str) -> Result<(usize, Vec<usize>), &'static str> {
    let number = |text: &str| text.trim().parse().ok();
    let pins =
        text.split_once(':').and_then(|(layer, experts)| number(layer).zip(experts.split(',').map(number).collect()));
    pins.ok_or("expected a layer and some of its experts, such as 3:0,17")
}
