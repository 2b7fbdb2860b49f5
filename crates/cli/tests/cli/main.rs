//! The real executable, as users and their scripts run it.

mod bad_input;
#[cfg(unix)]
mod chat;
mod commands;
mod constraints;
mod convert;
mod embed;
mod inspecting;
mod memory;
mod pictures;
mod requests;
mod saved_files;
mod serve;
mod shell;
mod store;
mod tools;

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Output, Stdio},
};

use blueshift_testkit::{Case, case};
use serde_json::Value;
use tempfile::TempDir;

/// A working folder that holds a tiny model as `folder` and as `model.gguf`.
struct Desk {
    directory: TempDir,
    case: Case,
}

impl Desk {
    fn new(name: &str) -> Self {
        let desk = Self { directory: tempfile::tempdir().unwrap(), case: case(name) };
        desk.case.write_folder(&desk.path("folder")).unwrap();
        desk.write("model.gguf", desk.case.gguf().bytes());
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// `line` is split at spaces. The command runs on the CPU and cannot reach the Hub.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_blueshift"));
        command.args(line.split(' ')).current_dir(&self.directory);
        command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", self.path("cache"));
        command.env("HF_ASSETS_CACHE", self.path("assets")).env_remove("BLUESHIFT_API_KEY");
        if !["devices", "pull", "list", "remove", "completions", "convert", "preset", "--help"]
            .iter()
            .any(|name| line.starts_with(name))
        {
            command.args(["--device=cpu", "--threads=1"]);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, line: &str, input: &str) -> Output {
        let mut child = self.command(line).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        document(&self.run(&format!("{line} --json"), ""))
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[track_caller]
fn document(output: &Output) -> Value {
    assert!(output.status.success(), "{}", text(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
