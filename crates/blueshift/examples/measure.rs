//! Measures what `blueshift bench` does not, on the CPU.
//!
//! - `measure lookup MODEL`: decode with prompt lookup and without, on a passage that is repeated and on open text.
//! - `measure cancel MODEL`: how long a long prompt takes to stop.
//! - `measure crowd MODEL`: the memory of 200 distinct long prompts at once, with 256 MiB for caches.

use std::{
    env, fs, thread,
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

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let loader = |source: &str| Loader::new(source).device(Device::Cpu);
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["lookup", source] => lookup(&loader(source).load()?),
        ["cancel", source] => cancel(&loader(source).load()?),
        ["crowd", source] => crowd(loader(source)),
        _ => {
            eprintln!("usage: measure lookup|cancel|crowd MODEL");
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

fn distinct(model: &Model, seed: usize, len: usize) -> Result<Stream> {
    let ids = Vec::from_iter((0..len).map(|index| ((seed + 7919 * index) % model.info().vocab) as u32));
    model.stream(Prompt::ids(ids), &Options::new().ignore_eos(true).max_tokens(4))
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
