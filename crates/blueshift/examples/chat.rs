//! A conversation, one turn for each line of standard input: `cargo run --release --example chat [MODEL]`.

use std::io::{self, Write};

use blueshift::{Message, Model, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).unwrap_or_else(|| "HuggingFaceTB/SmolLM2-135M-Instruct".into());
    let model = Model::load(name)?;
    eprintln!("Ready on {}.", model.device());

    let mut messages = Vec::new();
    for line in io::stdin().lines() {
        messages.push(Message::user(line?));
        let mut stream = model.stream(&messages, &Options::new())?;
        for piece in &mut stream {
            print!("{}", piece?.text);
            io::stdout().flush()?;
        }
        let reply = stream.finish()?;
        println!();
        eprintln!("[{} of {} prompt tokens were cached]", reply.usage.cached_tokens, reply.usage.prompt_tokens);
        messages.push(Message::assistant(reply.text));
    }
    Ok(())
}
