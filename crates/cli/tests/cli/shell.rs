//! What a shell expects of a program: help, completions and pipes.

use crate::{Desk, text};

#[test]
fn help_has_examples_and_no_colour_in_a_pipe() {
    let desk = Desk::new("llama");
    for (line, example) in [("--help", "blueshift serve "), ("convert -h", "--type q4_k_m"), ("run --help", "--raw \"")]
    {
        let output = desk.run(line, "");
        let (_, examples) = text(&output.stdout).split_once("\nExamples:\n").unwrap();
        assert!(examples.contains(example) && !output.stdout.contains(&0x1b), "{examples}");
    }
}

#[test]
fn completions_know_the_commands() {
    let desk = Desk::new("llama");
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let output = desk.run(&format!("completions {shell}"), "");
        assert!(output.status.success() && text(&output.stdout).contains("perplexity"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_a_command_an_option_and_its_value() {
    let desk = Desk::new("llama");
    desk.write("script", desk.run("completions bash", "").stdout);
    for (words, expected) in [("perp", "perplexity"), ("run --kv", "--kv-type"), ("run --kv-type q", "q8_0")] {
        let script = format!(
            r#"source ./script; COMP_WORDS=(blueshift {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _blueshift blueshift "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let output = std::process::Command::new("bash").args(["-c", &script]).current_dir(&desk.directory).output();
        assert_eq!(text(&output.unwrap().stdout).trim(), expected);
    }
}

#[test]
fn a_closed_pipe_ends_each_command_quietly() {
    let desk = Desk::new("llama");
    for line in [
        "run folder Hi --logit-bias 124=1000",
        "run folder Hi --max-tokens 2 --json",
        "logits folder Hi",
        "tokenize folder Hi",
        "embed folder Hi",
        "inspect folder --tensors",
        "convert folder out.gguf",
        "preset modes/debug",
        "list --json",
        "completions bash",
        "--help",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = desk.command(line).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), text(&output.stderr)), (Some(0), ""), "{line}");
    }
}

#[test]
fn a_closed_standard_error_loses_no_result() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    // Token 124 is `x`.
    let desk = Desk::new("llama");
    let output = desk.command("run folder Hi --logit-bias 124=1000 --max-tokens 3").stderr(writer).output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(0), "xxx\n"));
}
