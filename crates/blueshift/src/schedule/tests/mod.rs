//! The scheduler and the cache, with no model.

mod guides;
mod interleavings;
mod pretend;
mod rules;

use blueshift_graph::{Adapted, Backend, Limits, Ticket};
use blueshift_testkit::{Rng, ready};
use pretend::{Pretend, VOCAB};

use super::*;
use crate::{
    Options,
    cache::{Kind, Layout, Stock},
    sampling::Sampler,
};

const LIMITS: Limits = Limits { rows: 4 * PAGE_TOKENS, outputs: 16, pages: usize::MAX, steps_in_flight: 3 };

fn layout(windows: &[Option<usize>], slot_bytes: u64) -> Layout {
    let kinds = windows.iter().map(|&window| Kind { window, page_bytes: 100 }).collect();
    Layout { kinds, slot_bytes, stretches: Default::default() }
}

fn dense() -> Layout {
    layout(&[None], 0)
}

fn sliding() -> Layout {
    layout(&[Some(70), None], 0)
}

fn hybrid() -> Layout {
    layout(&[None], 30)
}

fn text(seed: u64, len: usize) -> Vec<u32> {
    let mut rng = Rng::new(seed);
    (0..len).map(|_| rng.below(VOCAB as usize) as u32).collect()
}

fn writing(prompt: &[u32], count: usize, speculation: Option<Speculation>) -> Goal {
    let sampler = Sampler::new(&Options::new(), &Default::default(), VOCAB as usize, || 0).unwrap();
    let (reply_start, full_len) = (prompt.len(), prompt.len() + count);
    Goal::Write(
        Writing { sampler, reply_start, full_len, ends: Box::new(|_| false), speculation, guidance: None }.into(),
    )
}

fn adapted(mut request: Request, number: Option<u32>) -> Request {
    request.adapter = number.map(|number| Adapted { number, scale: 1.0 });
    request.origin.adapter = number.map(|number| (number.into(), 1.0));
    request
}

/// The reply that follows from the definition of the pretend device.
fn lone_reply(adapter: Option<u32>, prompt: &[u32], count: usize) -> Vec<u32> {
    let mut tokens = prompt.to_vec();
    for _ in 0..count {
        tokens.push(pretend::drawn(pretend::hashes(adapter, &tokens)[tokens.len() - 1], tokens[tokens.len() - 1]));
    }
    tokens.split_off(prompt.len())
}

struct Bench {
    scheduler: Scheduler,
    device: Pretend,
}

/// All that a job has told.
#[derive(Default)]
struct Told {
    drawn: Vec<u32>,
    rows: Vec<Vec<f32>>,
    tally: Tally,
    ending: Option<Result<Ending>>,
}

impl Bench {
    fn new(layout: Layout, limits: Limits, budget_bytes: u64) -> Self {
        let cache = Cache::new(Stock::new(layout.clone(), usize::MAX, budget_bytes), u64::MAX);
        Self { scheduler: Scheduler::new(cache, super::Policy::default()), device: Pretend::new(layout, limits) }
    }

    fn roomy(layout: Layout) -> Self {
        Self::new(layout, LIMITS, u64::MAX)
    }

    fn submit(&mut self, prompt: &[u32], count: usize) -> JobId {
        self.scheduler.submit(Request::new(prompt.to_vec(), Reuse::Cache, writing(prompt, count, None)))
    }

    /// Submits what is due, and finishes the oldest step unless it was interrupted.
    fn step(&mut self) {
        self.step_with(|_| {});
    }

    /// The same, and something happens while the guides are lent.
    fn step_with(&mut self, meanwhile: impl FnOnce(&mut Scheduler)) {
        let Self { scheduler, device } = self;
        while let Some(step) = scheduler.plan(device, Duration::ZERO) {
            if let Err(error) = device.submit(&step) {
                scheduler.refused(error);
                break;
            }
            scheduler.cache.stock.confirm();
        }
        if let Some(flight) = scheduler.flights.front() {
            let outcomes = ready(device.finish(Ticket(0)));
            let is_interrupted = flight.interrupt.load(Ordering::Relaxed);
            let outcomes = if is_interrupted { Err(BackendError::Interrupted) } else { outcomes };
            let mut errands = scheduler.lend_guides(outcomes.as_deref().unwrap_or_default());
            meanwhile(scheduler);
            errands.iter_mut().for_each(Errand::run);
            scheduler.take_back(errands);
            scheduler.conclude(outcomes, Duration::ZERO);
        }
    }

    fn listen(&mut self, id: JobId, told: &mut Told) {
        while told.ending.is_none() && self.scheduler.has_news(id) {
            let news = self.scheduler.news(id);
            told.drawn.extend(news.drawn.map(|drawn| drawn.id));
            told.rows.extend(news.rows);
            (told.tally, told.ending) = (news.tally, news.ending);
        }
    }

    fn finish(&mut self, id: JobId) -> Told {
        let mut told = Told::default();
        for _ in 0..10_000 {
            self.listen(id, &mut told);
            if told.ending.is_some() {
                self.scheduler.remove(id);
                return told;
            }
            self.step();
        }
        panic!("the job does not end");
    }

    /// Makes a reply and checks it. Gives the prompt with it, and how much of the prompt was cached.
    fn turn(&mut self, prompt: &[u32], count: usize) -> (Vec<u32>, usize) {
        let id = self.submit(prompt, count);
        let Told { drawn, tally, .. } = self.finish(id);
        assert_eq!(drawn, lone_reply(None, prompt, count));
        ([prompt, &drawn].concat(), tally.cached)
    }

    fn has_ended(&self, id: JobId) -> bool {
        !self.scheduler.jobs.contains_key(&id)
    }

    fn taken(&self) -> Vec<usize> {
        self.scheduler.cache.stock.pools.iter().map(Pool::taken).collect()
    }
}
