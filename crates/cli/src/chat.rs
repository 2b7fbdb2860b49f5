//! `run` with no prompt on a terminal: a conversation.
//!
//! Each turn sends the whole conversation, and the library reuses what it computed for the earlier ones.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result};
use blueshift::{Canceller, Error, ErrorKind, Message, ToolCall};
use rustyline::{Config, DefaultEditor, config::Behavior, error::ReadlineError};

use crate::{
    output::{harmless, note},
    prompt::{Input, Setting},
    run::{self, Replier},
};

pub fn chat(replier: &Replier, setting: &Setting) -> Result<()> {
    let model = &replier.model;
    setting.check_tools(model.tokenizer()?);
    let converses = model.tokenizer()?.has_chat_template() || !setting.is_plain();
    // While a line is edited Ctrl-C is a key, so the signal comes only during a reply.
    let current = Arc::new(Mutex::new(None::<Canceller>));
    let interrupted = current.clone();
    let on_interrupt =
        move || interrupted.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(Canceller::cancel);
    ctrlc::set_handler(on_interrupt).context("cannot handle Ctrl-C")?;
    let config = Config::builder().auto_add_history(true).behavior(Behavior::PreferTerm).build();
    let mut editor = DefaultEditor::with_config(config).context("cannot use the terminal")?;

    note(format_args!("{}, context of {} tokens", model.device(), model.context()));
    note("Ctrl-C stops a reply, /clear starts over, Ctrl-D or /exit leaves.");
    if !converses {
        note("The model has no chat template, so it continues each line by itself.");
    }
    // The user plays the tools, and types the result of each call.
    let (mut turns, mut awaited) = (Vec::new(), VecDeque::<ToolCall>::new());
    loop {
        let question = awaited.front().map_or("> ".into(), |call| harmless(&format!("result of {}> ", call.name)));
        let line = match editor.readline(&question) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error).context("cannot read from the terminal"),
        };
        match line.trim() {
            "" => continue,
            "/exit" => return Ok(()),
            "/clear" => {
                turns.clear();
                awaited.clear();
                continue;
            }
            _ => {}
        }

        let turn = match awaited.front() {
            Some(call) => Message::tool(&call.id, &line),
            None if turns.is_empty() => setting.opening(&line),
            None => Message::user(&line),
        };
        let asked = [&turns[..], &[turn]].concat();
        if awaited.len() > 1 {
            awaited.pop_front();
            turns = asked;
            continue;
        }
        let input = if converses { Input::Conversation(setting.clone(), asked.clone()) } else { Input::Turn(line) };
        let stream = match replier.start(&input) {
            Ok(stream) => stream,
            Err(error) if error.downcast_ref().map(Error::kind) == Some(ErrorKind::ContextLength) => {
                note(format_args!("error: {error}, or start over with /clear"));
                continue;
            }
            Err(error) => return Err(error),
        };
        *current.lock().unwrap_or_else(PoisonError::into_inner) = Some(stream.canceller());
        let reply = run::show(model, stream)?;
        note(format_args!("[{}]\n", run::statistics(&reply)));
        // A turn that was stopped before any answer is forgotten, since templates want the roles to alternate.
        if !reply.token_ids.is_empty() {
            turns = asked;
            turns.push(Message::from(&reply));
            awaited = reply.tool_calls.into();
        }
    }
}
