//! What Prometheus is told. Every label is one of the server's own names, never a word from a request.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use blueshift::{Reply, internal::Activity};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use crate::Server;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<const N: usize> = [(&'static str, String); N];
type ByModel<M> = Family<Labels<1>, M>;

pub struct Metrics {
    registry: Registry,
    responses: Family<Labels<2>, Counter>,
    open: Gauge,
    queued: ByModel<Gauge>,
    running: ByModel<Gauge>,
    loaded: ByModel<Gauge>,
    loads: ByModel<Counter>,
    cache_used: ByModel<Gauge>,
    cache_budget: ByModel<Gauge>,
    cache_hits: ByModel<Gauge<f64, AtomicU64>>,
    prompt_tokens: ByModel<Counter>,
    cached_tokens: ByModel<Counter>,
    completion_tokens: ByModel<Counter>,
    drafted_tokens: ByModel<Counter>,
    accepted_tokens: ByModel<Counter>,
    replies: Family<Labels<2>, Counter>,
    first_token: ByModel<Histogram>,
    per_token: ByModel<Histogram>,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            add_as(registry, name, help, M::default())
        }
        fn add_as<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let timings = || ByModel::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 19)));
        let mut registry = Registry::with_prefix("blueshift");
        let r = &mut registry;
        Self {
            responses: add(r, "http_responses", "Responses, by route and status"),
            open: add(r, "requests_open", "Places taken of the queue's limit"),
            queued: add(r, "requests_queued", "Replies that wait for their model, for room in a step or for memory"),
            running: add(r, "requests_running", "Replies that are being computed"),
            loaded: add(r, "model_loaded", "Whether the model is loaded"),
            loads: add(r, "model_loads", "Times that the model was loaded"),
            cache_used: add(r, "cache_used_bytes", "State held by running replies, and kept for later prompts"),
            cache_budget: add(r, "cache_budget_bytes", "The most state that the model may hold"),
            cache_hits: add(r, "cache_hit_ratio", "The share of all prompt tokens that was found in the cache"),
            prompt_tokens: add(r, "prompt_tokens", "Tokens of prompts"),
            cached_tokens: add(r, "cached_tokens", "Tokens of prompts that were found in the cache"),
            completion_tokens: add(r, "completion_tokens", "New tokens"),
            drafted_tokens: add(r, "drafted_tokens", "Guesses of a draft that were checked"),
            accepted_tokens: add(r, "accepted_tokens", "Guesses of a draft that were right"),
            replies: add(r, "replies", "Replies, by why they ended"),
            first_token: add_as(r, "time_to_first_token_seconds", "From a request to its first token", timings()),
            per_token: add_as(r, "time_per_token_seconds", "A reply's mean time between tokens", timings()),
            registry,
        }
    }

    pub fn count_response(&self, route: &str, status: u16) {
        self.responses.get_or_create(&[("route", route.into()), ("status", status.to_string())]).inc();
    }

    pub fn count_load(&self, model: &str) {
        self.loads.get_or_create(&[("model", model.into())]).inc();
    }

    /// For texts that were embedded or reranked.
    pub fn count_read(&self, model: &str, tokens: usize) {
        self.prompt_tokens.get_or_create(&[("model", model.into())]).inc_by(tokens as u64);
    }

    /// `waited` is the time from the request's arrival until the engine had it.
    pub fn count_reply(&self, model: &str, reply: &Reply, waited: Duration, has_failed: bool) {
        let (labels, usage) = ([("model", model.into())], reply.usage);
        self.prompt_tokens.get_or_create(&labels).inc_by(usage.prompt_tokens as u64);
        self.cached_tokens.get_or_create(&labels).inc_by(usage.cached_tokens as u64);
        self.completion_tokens.get_or_create(&labels).inc_by(usage.completion_tokens as u64);
        self.drafted_tokens.get_or_create(&labels).inc_by(usage.drafted_tokens as u64);
        self.accepted_tokens.get_or_create(&labels).inc_by(usage.accepted_tokens as u64);
        if usage.completion_tokens > 0 {
            self.first_token.get_or_create(&labels).observe((waited + reply.timings.first_token).as_secs_f64());
        }
        if let Some(speed) = reply.decode_tokens_per_s() {
            self.per_token.get_or_create(&labels).observe(speed.recip());
        }
        let reason = if has_failed { "error".into() } else { reply.finish_reason.to_string() };
        self.replies.get_or_create(&[("model", model.into()), ("reason", reason)]).inc();
    }

    /// Reads the gauges, and gives all in OpenMetrics' text format.
    pub fn report(&self, server: &Server) -> String {
        self.open.set(server.queue.taken() as i64);
        for slot in &*server.models.slots() {
            let labels = [("model", slot.offer.name.clone())];
            let set = |gauges: &ByModel<Gauge>, value: u64| _ = gauges.get_or_create(&labels).set(value as i64);
            let activity = slot.resident().map(|loaded| loaded.model.activity());
            let Activity { running, waiting, cache_bytes, budget_bytes, .. } = activity.unwrap_or_default();
            set(&self.loaded, activity.is_some().into());
            set(&self.running, running as u64);
            set(&self.queued, (waiting + slot.waiting.load(Relaxed)) as u64);
            set(&self.cache_used, cache_bytes);
            match budget_bytes {
                Some(bytes) => set(&self.cache_budget, bytes),
                None => _ = self.cache_budget.remove(&labels),
            }
            let [cached, all, _] = [&self.cached_tokens, &self.prompt_tokens, &self.completion_tokens]
                .map(|counters| counters.get_or_create(&labels).get());
            self.cache_hits.get_or_create(&labels).set(cached as f64 / all.max(1) as f64);
            drop((self.first_token.get_or_create(&labels), self.per_token.get_or_create(&labels)));
        }
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}
