//! The examples that `--help` ends with.

use clap::{Command, builder::Styles};

/// A command's first example is its simplest.
const EXAMPLES: &str = r#"
run HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
run HuggingFaceTB/SmolLM2-135M-Instruct
run model.gguf --raw "Once upon a time" --temperature 0 --max-tokens 50
run model.gguf --messages chat.json --schema answer.json --json
serve HuggingFaceTB/SmolLM2-135M-Instruct
serve small=small.gguf large=large.gguf --port 9000 --idle 10m
embed sentence-transformers/all-MiniLM-L6-v2 "The ferry leaves at seven."
embed sentence-transformers/all-MiniLM-L6-v2 --lines notes.txt --json
rerank cross-encoder/ms-marco-MiniLM-L6-v2 "When is the ferry?" "At seven." "By the pier."
logits model.gguf --raw "The capital of France is"
tokenize HuggingFaceTB/SmolLM2-135M-Instruct "Hello" --system "Be brief."
perplexity model.gguf book.txt --window 1024
bench model.gguf
bench model.gguf --device cpu --threads 2 --parallel 4
convert HuggingFaceTB/SmolLM2-135M-Instruct model.gguf --type q4_k_m
convert model.gguf model-rdrr --shard-size 32MiB
inspect model.gguf --context 4096 --memory 1GiB
verify
verify model.gguf
verify model.gguf --against HuggingFaceTB/SmolLM2-135M-Instruct
preset modes/debug
pull HuggingFaceTB/SmolLM2-135M-Instruct
list
remove HuggingFaceTB/SmolLM2-135M-Instruct
devices
completions bash > ~/.local/share/bash-completion/completions/blueshift
completions fish > ~/.config/fish/completions/blueshift.fish
"#;

/// The commands of which the program's own help has an example.
const FOREMOST: [&str; 4] = ["run", "serve", "embed", "convert"];

pub fn with_examples(program: Command) -> Command {
    let foremost = section(FOREMOST.iter().flat_map(|name| examples(name).take(1)));
    program.after_help(foremost).mut_subcommands(|command| {
        let own = section(examples(command.get_name()));
        command.after_help(own)
    })
}

fn examples(command: &str) -> impl Iterator<Item = &'static str> {
    EXAMPLES.lines().filter(move |line| line.split(' ').next() == Some(command))
}

fn section(examples: impl Iterator<Item = &'static str>) -> String {
    let header = *Styles::styled().get_header();
    examples.fold(format!("{header}Examples:{header:#}"), |section, line| section + "\n  blueshift " + line)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use crate::Cli;

    #[test]
    fn every_command_has_examples_that_parse() {
        for command in Cli::command().get_subcommands() {
            assert!(super::examples(command.get_name()).next().is_some(), "{command}");
            for example in super::examples(command.get_name()) {
                let words = shlex::split(&format!("blueshift {example}")).unwrap();
                let parsed = Cli::command().try_get_matches_from(words.iter().take_while(|word| *word != ">"));
                assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
            }
        }
    }
}
