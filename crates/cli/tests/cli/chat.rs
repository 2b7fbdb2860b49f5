//! The interactive chat, and colour, on a pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command},
};

use rustix::{
    fs::{Mode, OFlags},
    process, pty,
};

use crate::Desk;

struct Terminal {
    child: Child,
    device: File,
    unread: Vec<u8>,
}

impl Terminal {
    fn start(desk: &Desk, line: &str) -> Self {
        Self::of(desk.command(line))
    }

    fn of(mut command: Command) -> Self {
        let device = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY).unwrap();
        pty::grantpt(&device).and_then(|()| pty::unlockpt(&device)).unwrap();
        let name = pty::ptsname(&device, []).unwrap();
        let end = || rustix::fs::open(&name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end());
        // Ctrl-C becomes a signal only for the session that the terminal controls.
        let take_terminal = || Ok(process::setsid().and_then(|_| process::ioctl_tiocsctty(rustix::stdio::stdin()))?);
        // SAFETY: the closure makes two system calls and allocates nothing, so it may run between fork and exec.
        unsafe { command.pre_exec(take_terminal) };
        Self { child: command.spawn().unwrap(), device: device.into(), unread: Vec::new() }
    }

    /// All that is shown up to `wanted`.
    fn until(&mut self, wanted: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(wanted.len()).position(|window| window == wanted.as_bytes()) {
                return String::from_utf8_lossy(self.unread.drain(..at + wanted.len()).as_slice()).into();
            }
            let mut chunk = [0; 1024];
            let count = self.device.read(&mut chunk).unwrap_or(0);
            assert!(count > 0, "{wanted:?} is not in {:?}", String::from_utf8_lossy(&self.unread));
            self.unread.extend(&chunk[..count]);
        }
    }

    fn press(&mut self, keys: &str) {
        self.device.write_all(keys.as_bytes()).unwrap();
    }

    fn enter(&mut self, line: &str) {
        self.until("> ");
        self.press(line);
        self.press("\r");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn a_later_turn_reuses_the_cache_and_escapes_are_spelt_out() {
    let desk = Desk::new("lfm2");
    // Token 31 is the escape character.
    let mut terminal = Terminal::start(&desk, "run folder --max-tokens 2 --logit-bias 31=1000");
    terminal.enter("Hi");
    let first = terminal.until("length]");
    assert!(first.contains("\\u001b\\u001b") && !first.contains("cached"), "{first:?}");
    terminal.enter("More");
    assert!(terminal.until("length]").contains(" cached)"));
    terminal.until("> ");
    terminal.press("\x04");
    assert!(terminal.child.wait().unwrap().success());
}

#[test]
fn a_chat_goes_on_from_a_snapshot_and_can_do_without_the_cache() {
    let desk = Desk::new("lfm2");
    desk.json("run folder ABC --save-snapshot state --max-tokens 0");
    let mut terminal =
        Terminal::start(&desk, "run folder --max-tokens 2 --ignore-eos --snapshot state --prefix-cache 0");
    for line in ["Hi", "More"] {
        terminal.enter(line);
        // The start, the role, `user: ` in five tokens, and three capitals.
        assert!(terminal.until("length]").contains("(10 cached)"));
    }
}

#[test]
fn the_user_gives_the_result_of_a_call() {
    let desk = Desk::new("llama");
    desk.write("tools.json", r#"[{"name": "clock"}]"#);
    let mut terminal = Terminal::start(&desk, "run folder --context 4096 --tools tools.json --tool-choice clock");
    terminal.enter("Hi");
    assert!(terminal.until("tool_calls]").contains(r#""name":"clock""#));
    terminal.until("result of clock");
    terminal.enter("noon");
    assert!(terminal.until("tool_calls]").contains(" cached)"));
}

#[test]
fn ctrl_c_stops_the_reply_and_not_the_chat() {
    let desk = Desk::new("llama");
    // Token 124 is `x`. The reply outgrows the terminal's buffer, so it cannot end before the key is pressed.
    let mut terminal = Terminal::start(&desk, "run folder --context 100000 --logit-bias 124=1000");
    terminal.enter("Hi");
    terminal.until("xx");
    terminal.press("\x03");
    terminal.until("cancelled]");
    terminal.enter("/exit");
    assert!(terminal.child.wait().unwrap().success());
}

#[test]
fn no_color_leaves_a_terminal_plain() {
    let desk = Desk::new("llama");
    for (line, end) in [("--help", "q4_k_m"), ("run folder --top-p 2", "information")] {
        for (no_color, has_escapes) in [("", true), ("1", false)] {
            let mut command = desk.command(line);
            command.env("NO_COLOR", no_color).env_remove("CLICOLOR").env_remove("CLICOLOR_FORCE");
            assert_eq!(Terminal::of(command).until(end).contains('\x1b'), has_escapes, "{line}");
        }
    }
}
