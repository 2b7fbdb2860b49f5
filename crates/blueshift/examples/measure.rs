//! Measures what `blueshift bench` does not. `sampling` and `context` take a GPU if there is one.
//!
//! - `measure lookup MODEL`: decode with prompt lookup and without, on a passage that is repeated and on open text.
//! - `measure cancel MODEL`: how long a long prompt takes to stop.
//! - `measure crowd MODEL`: the memory of 200 distinct long prompts at once, with 256 MiB for caches.
//! - `measure sampling MODEL`: decode with temperature, top-k, top-p and a penalty, against greedy decode.
//! - `measure context MODEL`: speed and memory at each doubling of the context, up to 32,768 tokens.
//! - `measure idle MODEL`: the processor time of a loaded model that has answered. It needs Linux.
//! - `measure bandwidth THREADS`: how fast they read main memory, which bounds decode.

use std::{
    env, fs,
    hint::black_box,
    thread,
    time::{Duration, Instant},
};

use blueshift::{Device, Draft, Loader, Model, Options, Prompt, Result, Stream};

const PASSAGE: &str = "The ferry left the harbour at dawn, carrying twelve passengers and a load of apples. By noon a \
    thick fog had settled over the strait, and the captain slowed the engines to a crawl. A boy at the railing heard the \
    bell of the lighthouse before anyone else did, and ran to tell the mate. They reached the island three hours late, \
    where the baker was waiting on the pier with a cart, two lanterns and a great many questions about his fruit.";

const OPEN: [&str; 4] = [
    "Write a short story about a lighthouse keeper.",
    "Explain how vaccines work.",
    "What should I see on a first visit to Japan?",
    "Why did the Roman Empire fall?",
];

const MOST_CONTEXT: usize = 32_768;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let loader = |source: &str| Loader::new(source).device(Device::Cpu);
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["lookup", source] => lookup(&loader(source).load()?),
        ["cancel", source] => cancel(&loader(source).load()?),
        ["crowd", source] => crowd(loader(source)),
        ["sampling", source] => sampling(&Model::load(*source)?),
        ["context", source] => context(&Loader::new(*source).context(MOST_CONTEXT + 1024).load()?),
        ["idle", source] => idle(&loader(source).load()?),
        ["bandwidth", threads] if let Ok(threads @ 1..=1024) = threads.parse() => {
            bandwidth(threads);
            Ok(())
        }
        _ => {
            eprintln!("usage: measure lookup|cancel|crowd|sampling|context|idle MODEL, or measure bandwidth THREADS");
            std::process::exit(2)
        }
    }
}

/// Each reply is made by turns without and with lookup, and the fastest of seven counts.
fn lookup(model: &Model) -> Result<()> {
    let repeat = [format!("Repeat this passage word for word:\n\n{PASSAGE}")];
    for (what, prompts, temperature) in [("repeated", &repeat[..], 0.0), ("open", &OPEN.map(String::from), 0.8)] {
        let plain = Options::new().temperature(temperature).seed(1).max_tokens(128);
        let options = [plain.clone(), plain.draft(Draft::Lookup)];
        let (mut tokens, mut seconds, mut drafted, mut accepted) = ([0; 2], [0.0; 2], 0, 0);
        for prompt in prompts {
            let mut replies = [Vec::new(), Vec::new()];
            for way in [0, 1].repeat(7) {
                replies[way].push(model.generate(prompt, &options[way])?);
            }
            for (way, replies) in replies.iter().enumerate() {
                let fastest = replies.iter().min_by_key(|reply| reply.timings.decode).expect("there are seven");
                tokens[way] += fastest.usage.completion_tokens - 1;
                seconds[way] += fastest.timings.decode.as_secs_f64();
                drafted += fastest.usage.drafted_tokens;
                accepted += fastest.usage.accepted_tokens;
            }
        }
        let [without, with] = [0, 1].map(|way| tokens[way] as f64 / seconds[way]);
        let ratio = with / without;
        println!("{what}: {without:.1} tokens/s, and {with:.1} with lookup: {ratio:.2}");
        println!("  {accepted} of {drafted} guesses were accepted, for {} tokens", tokens[1]);
    }
    Ok(())
}

fn ids(model: &Model, seed: usize, len: usize) -> Prompt {
    Prompt::ids(Vec::from_iter((0..len).map(|index| ((seed + 7919 * index) % model.info().vocab) as u32)))
}

fn distinct(model: &Model, seed: usize, len: usize) -> Result<Stream> {
    model.stream(ids(model, seed, len), &Options::new().ignore_eos(true).max_tokens(4))
}

fn cancel(model: &Model) -> Result<()> {
    let (len, mut longest) = (model.context().min(8000), Duration::ZERO);
    for round in 0..8 {
        let stream = distinct(model, round, len)?;
        let (canceller, reader) = (stream.canceller(), thread::spawn(|| stream.finish()));
        thread::sleep(Duration::from_millis(300 + 370 * round as u64));
        let cancelled = Instant::now();
        canceller.cancel();
        let reply = reader.join().expect("the reader does not panic")?;
        assert!(reply.token_ids.is_empty(), "the prompt was read before it was cancelled");
        longest = longest.max(cancelled.elapsed());
    }
    println!("a prompt of {len} tokens stopped within {longest:.1?}");
    Ok(())
}

fn crowd(loader: Loader) -> Result<()> {
    const CACHE_BYTES: u64 = 256 << 20;
    let weight_bytes = loader.inspect()?.weight_bytes;
    let model = loader.memory(weight_bytes + CACHE_BYTES).load()?;
    let streams = (0..200).map(|seed| distinct(&model, seed, 1000)).collect::<Result<Vec<_>>>()?;
    let replies = streams.into_iter().map(Stream::finish).collect::<Result<Vec<_>>>()?;
    let tokens: usize = replies.iter().map(|reply| reply.usage.prompt_tokens).sum();
    println!("{tokens} tokens of prompts, {weight_bytes} bytes of weights; at most {:?}", model.memory().cpu_peak);
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().filter(|line| line.starts_with("VmHWM")).for_each(|line| println!("{line}"));
    Ok(())
}

/// The ways take turns, and the median of fifteen replies counts.
fn sampling(model: &Model) -> Result<()> {
    let greedy = Options::new().temperature(0.0).repetition_penalty(1.0).ignore_eos(true).max_tokens(33);
    let warm = greedy.clone().temperature(0.8).top_k(50).top_p(0.95).repetition_penalty(1.1);
    let ways = [("greedy", greedy), ("sampled", warm.clone()), ("with no top-k", warm.top_k(0))];
    let mut times = [const { Vec::new() }; 3];
    for way in [0, 1, 2].repeat(15) {
        times[way].push(model.generate(ids(model, 1, 8), &ways[way].1)?.timings.decode / 32);
    }
    times.iter_mut().for_each(|times| times.sort());
    for ((name, _), way) in ways.iter().zip(&times) {
        println!("{name}: {:.3?} a token, {:.3} of greedy", way[7], way[7].div_duration_f64(times[0][7]));
    }
    Ok(())
}

fn context(model: &Model) -> Result<()> {
    let (mut sequence, mut depth) = (model.sequence(), 0);
    let options = Options::new().temperature(0.0).ignore_eos(true).max_tokens(33);
    while depth < MOST_CONTEXT {
        let more = depth.max(2048);
        sequence.prefill(ids(model, depth, more))?;
        depth += more;
        let held = model.memory();
        let cache_mb = (held.cpu.cache + held.gpu.cache) / 1_000_000;
        let timings = model.generate_after(&sequence.snapshot(), ids(model, 1, 256), &options)?.timings;
        let (prefill, decode) = (timings.prefill / 256, timings.decode / 32);
        println!("after {depth} tokens: {prefill:.2?} to read one, {decode:.2?} to make one, {cache_mb} MB of cache");
        model.clear_cache();
    }
    Ok(())
}

fn idle(model: &Model) -> Result<()> {
    let busy = || {
        let threads = fs::read_dir("/proc/self/task").expect("this is Linux").flatten();
        let nanoseconds = |stat: String| stat.split(' ').next()?.parse::<u64>().ok();
        let times = threads.filter_map(|thread| nanoseconds(fs::read_to_string(thread.path().join("schedstat")).ok()?));
        Duration::from_nanos(times.sum())
    };
    distinct(model, 0, 16)?.finish()?;
    for seconds in [1, 5] {
        let before = busy();
        thread::sleep(Duration::from_secs(seconds));
        println!("the next {seconds} s took {:.2?} of processor time", busy() - before);
    }
    Ok(())
}

/// Each thread follows four streams, since one does not keep enough lines in flight. The best of nine rounds counts.
fn bandwidth(threads: usize) {
    const LINE_WORDS: usize = 8;
    let words = vec![1u64; 1 << 28];
    let read = |share: &[u64]| {
        let apart = share.len() / 4;
        let lines = (0..apart).step_by(LINE_WORDS);
        black_box(lines.map(|at| (0..4).map(|stream| share[at + stream * apart]).sum::<u64>()).sum::<u64>());
    };
    let round = |_| {
        let start = Instant::now();
        let shares = words.chunks(words.len().div_ceil(threads));
        thread::scope(|scope| shares.for_each(|share| _ = scope.spawn(move || read(share))));
        start.elapsed()
    };
    let best = (0..9).map(round).min().expect("there are nine");
    println!("{:.1} GB/s", size_of_val(&words[..]) as f64 / best.as_secs_f64() / 1e9);
}
