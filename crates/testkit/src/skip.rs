//! How a test says that it cannot run.

use std::{env, io::Write, thread};

/// What keeps a test from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// Something that no installation can supply, such as a real GPU or an instruction set.
    Hardware,
    /// Something that the full test command provides, such as the network or a software Vulkan driver.
    Setup,
}

/// Reports that the calling test, or a part of it, did not run. The caller then returns.
///
/// # Panics
///
/// If set-up is missing under `BLUESHIFT_TEST_STRICT=1`.
#[track_caller]
pub fn skip(missing: Missing, why: &str) {
    let thread = thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(
        missing == Missing::Hardware || !is_set("BLUESHIFT_TEST_STRICT"),
        "{test} must run under BLUESHIFT_TEST_STRICT=1, but cannot: {why}"
    );
    let kind = if missing == Missing::Hardware { "hardware" } else { "set-up" };
    // The test harness captures `eprintln!`, but not what is written to the handle.
    _ = std::io::stderr().write_all(format!("SKIPPED {test} (missing {kind}): {why}\n").as_bytes());
}

/// Whether slow checks should run too, which `BLUESHIFT_TEST_FULL=1` asks for.
pub fn full() -> bool {
    is_set("BLUESHIFT_TEST_FULL")
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| value == "1")
}
