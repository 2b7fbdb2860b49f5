//! Downloads a small model and streams its answer.

use blueshift::{Model, Options};

fn main() -> blueshift::Result<()> {
    let model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let options = Options::new().temperature(0.7).max_tokens(200);
    for piece in model.stream("Why is the sky blue?", &options)? {
        print!("{}", piece?.text);
    }
    Ok(())
}
