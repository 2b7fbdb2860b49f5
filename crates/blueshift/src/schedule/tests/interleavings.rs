//! Random runs of all that can happen to a scheduler.

use super::{
    guides::{RULES, Rule, Says, guided, ruled_reply},
    *,
};
use crate::cache::{Origin, PinId};

const CONTEXT: usize = 700;

struct Run {
    bench: Bench,
    rng: Rng,
    running: Vec<Running>,
    /// Earlier prompts with their replies, from which new prompts are cut.
    texts: Vec<Vec<u32>>,
    /// The pins that no job is extending, with their tokens.
    pins: Vec<(PinId, Vec<u32>)>,
    pinned: PinId,
    cached: usize,
    accepted: usize,
}

struct Running {
    id: JobId,
    prompt: Vec<u32>,
    adapter: Option<u32>,
    reuse: Reuse,
    rule: Option<Rule>,
    /// The length of the reply, or the first row whose logits are wanted.
    wanted: std::result::Result<usize, usize>,
    is_cancelled: bool,
    told: Told,
}

impl Run {
    fn submit(&mut self) {
        let mut below = |bound| self.rng.below(bound);
        let earlier = &self.texts[below(self.texts.len())];
        let pin = (!self.pins.is_empty()).then(|| below(self.pins.len()));
        let (reuse, mut prompt) = match (below(8), pin) {
            (0, _) => (Reuse::Never, earlier.clone()),
            (1, Some(at)) => (Reuse::After(self.pins[at].0), self.pins[at].1.clone()),
            (2 | 3, Some(at)) => (Reuse::Extend(self.pins[at].0), self.pins.swap_remove(at).1),
            (4 | 5, _) => (Reuse::Cache, earlier[..=below(earlier.len())].to_vec()),
            _ => (Reuse::Cache, earlier.clone()),
        };
        let most = [1, 5, 300][below(3)];
        prompt.extend(text(below(1 << 20) as u64, below(most) + usize::from(prompt.is_empty())));
        prompt.truncate(CONTEXT - 1);

        let wanted = match reuse {
            Reuse::Never | Reuse::Extend(_) => Err(prompt.len().saturating_sub(below(40))),
            _ => Ok((1 + below(90)).min(CONTEXT - prompt.len())),
        };
        let speculation = [Speculation::lookup, Speculation::model].get(below(4)).map(|new| new());
        let rule = RULES.get(below(2 * RULES.len())).copied();
        let goal = match wanted {
            Ok(count) => guided(writing(&prompt, count, speculation), rule),
            Err(first) => Goal::Read { first, want: Want::Logits },
        };
        let adapter = [None, None, None, Some(0)][below(4)];
        let marks = (0..below(3)).map(|_| below(prompt.len())).collect();
        let request = Request { marks, ..Request::new(prompt.clone(), reuse, goal) };
        let id = self.bench.scheduler.submit(adapted(request, adapter));
        self.running.push(Running {
            id,
            prompt,
            adapter,
            reuse,
            rule,
            wanted,
            is_cancelled: false,
            told: Told::default(),
        });
    }

    fn snapshot(&mut self) {
        let (cache, chosen) = (&mut self.bench.scheduler.cache, self.rng.below(self.pins.len() + 1));
        let (history, tokens) = match self.pins.get(chosen) {
            Some((pin, tokens)) => (cache.pinned[pin].fork(&mut cache.stock, cache.pinned[pin].len()), tokens.clone()),
            None => (History::new(&cache.stock.layout, Origin::default()), Vec::new()),
        };
        self.pinned += 1;
        cache.pinned.insert(self.pinned, history);
        self.pins.push((self.pinned, tokens));
    }

    fn unpin(&mut self, at: usize) {
        self.bench.scheduler.cache.unpin(self.pins.swap_remove(at).0);
    }

    fn step(&mut self) {
        for Running { id, adapter, .. } in &self.running {
            if let Some((tokens, count)) = self.bench.scheduler.question(*id) {
                let (len, mut guesses) = (tokens.len(), lone_reply(*adapter, tokens, count));
                guesses.iter_mut().skip(self.rng.below(2 * count)).for_each(|guess| *guess = VOCAB);
                self.bench.scheduler.answer(*id, len, guesses);
            }
        }
        self.bench.step();
        assert!(self.bench.device.bytes() <= self.bench.scheduler.cache.stock.budget_bytes);
        self.running.iter_mut().for_each(|job| self.bench.listen(job.id, &mut job.told));
        while let Some(at) = self.running.iter().position(|job| job.told.ending.is_some()) {
            self.end(at);
        }
    }

    /// Removes a job, and checks what it has told against its lone run.
    fn end(&mut self, at: usize) {
        let Running { id, prompt, adapter, reuse, rule, wanted, is_cancelled, told } = self.running.swap_remove(at);
        self.bench.scheduler.remove(id);
        let (is_whole, mut says) = (told.ending.is_some() && !is_cancelled, Says::Nothing);
        match wanted {
            Ok(count) => {
                let len = if is_whole { count } else { told.drawn.len() };
                let reply;
                (reply, says) = ruled_reply(adapter, &prompt, len, rule);
                assert_eq!(told.drawn, reply);
            }
            Err(first) => {
                let end = if is_whole { prompt.len() } else { first + told.rows.len() };
                let hashes = pretend::hashes(adapter, &prompt);
                assert_eq!(told.rows, hashes[first..end].iter().copied().map(pretend::logits).collect::<Vec<_>>());
            }
        }
        let ending = told.ending.transpose();
        assert_eq!(ending.is_err(), says == Says::Error, "{ending:?}");
        assert_eq!(matches!(ending, Ok(Some(Ending::Complete))), says == Says::Done);
        self.cached += told.tally.cached;
        self.accepted += told.tally.accepted;
        if let Reuse::Extend(pin) = reuse {
            self.pins.push((pin, prompt.clone()));
        }
        self.texts.push([prompt, told.drawn].concat());
    }

    fn act(&mut self) {
        let (job, pin) = (self.rng.below(8), self.rng.below(8));
        match self.rng.below(16) {
            0..4 if self.running.len() < 6 => self.submit(),
            4 if job < self.running.len() => {
                self.bench.scheduler.cancel(self.running[job].id);
                self.running[job].is_cancelled = true;
            }
            5 if job < self.running.len() => self.end(job),
            6 => self.snapshot(),
            7 | 8 if pin < self.pins.len() => self.unpin(pin),
            9 => _ = self.bench.scheduler.cache.evict(),
            10 => _ = self.bench.scheduler.cache.evict_pinned(),
            _ => (0..self.rng.below(12)).for_each(|_| self.step()),
        }
    }
}

#[test]
fn every_request_gives_what_it_gives_alone_within_the_budget_and_nothing_leaks() {
    let layouts =
        [dense(), sliding(), hybrid(), layout(&[], 30), layout(&[Some(2)], 0), layout(&[Some(64), Some(200)], 90)];
    let (mut cached, mut accepted) = (0, 0);
    for (seed, layout) in (0..if blueshift_testkit::full() { 360 } else { 36 }).zip(layouts.iter().cycle()) {
        let mut rng = Rng::new(seed);
        let limits = Limits { rows: PAGE_TOKENS << rng.below(3), steps_in_flight: [1, 3][rng.below(2)], ..LIMITS };
        // The least that loading accepts for this context, a little more, and plenty. Either we or the device keep to it.
        let bytes = layout.peak_bytes(CONTEXT, &limits) * [1, 2, 50][rng.below(3)];
        let [budget_bytes, memory_bytes] = [[bytes, u64::MAX], [u64::MAX, bytes]][rng.below(2)];
        println!("seed {seed}: {layout:?}, {limits:?}, budget {budget_bytes}, memory {memory_bytes}");
        let mut bench = Bench::new(layout.clone(), limits, budget_bytes);
        bench.device.memory_bytes = memory_bytes;
        let (running, texts, pins) = (Vec::new(), vec![text(1, 1), text(2, 100)], Vec::new());
        let mut run = Run { bench, rng, running, texts, pins, pinned: 0, cached: 0, accepted: 0 };

        (0..200).for_each(|_| run.act());
        (0..2000).for_each(|_| run.step());
        assert!(run.running.is_empty() && run.bench.scheduler.in_flight() == 0, "some job does not end");
        (0..run.pins.len()).for_each(|_| run.unpin(0));
        run.bench.scheduler.cache.forget(|_| true);
        assert_eq!((run.bench.taken(), run.bench.scheduler.cells.taken()), (vec![0; layout.kinds.len() + 1], 0));
        (cached, accepted) = (cached + run.cached, accepted + run.accepted);
    }
    assert!(cached > 36 * CONTEXT && accepted > 1000, "{cached} tokens were cached, and {accepted} guessed");
}
