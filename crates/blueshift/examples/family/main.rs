//! Runs a single op, and then a family that is not built in.
//!
//!     cargo run --release -p blueshift --example family -- allenai/OLMo-2-0425-1B-Instruct

mod olmo2;

use blueshift::{Device, Loader, Options, family::Ops};

fn main() -> blueshift::Result<()> {
    let ops = Ops::new(Device::Auto).tensor("norm.weight", &[2], &[1.0, 10.0])?;
    let normed = ops.run(&[[1.0, 7.0]], |g, x| Ok(g.norm("norm", x, g.rms("norm", x.width, 0.0, 0.0)?)))?;
    println!("An RMS norm of [1, 7], with the factors [1, 10], is {:?}", normed[0]);

    if let Some(source) = std::env::args().nth(1) {
        let model = Loader::new(source).family("olmo2", olmo2::model).load()?;
        println!("{}", model.generate("Why is the sky blue?", &Options::new().max_tokens(100))?.text);
    }
    Ok(())
}
