//! Takes a reply apart while it is written, into reasoning, text and calls.
//!
//! In each state some markers lead to other states. Only what may be the start of one is read a second time, so the
//! work is linear, and the parts do not depend on where the chunks end. Whitespace around reasoning and calls is dropped.

use std::{mem, sync::Arc};

use super::{
    Plan,
    format::{Format, JSON_ARGUMENTS_FIRST, JSON_NAME, Notation, Place},
    literal::Literal,
    pattern::{Found, loosely},
    tool::Tool,
    xml::Xml,
};

/// What opens a call and names no tool within this many bytes was only text.
const MOST_HEAD_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    /// Where a message may begin, and only whitespace has come.
    Start,
    /// What says which kind of message follows.
    Header,
    Reasoning,
    Text,
    /// Around the names and the arguments of calls.
    Frame,
    Name,
    Arguments,
    /// The reply should end.
    Over,
}

/// What some more of a reply has made certain.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parts {
    /// More of the answer.
    pub text: String,
    /// More of the reasoning.
    pub reasoning: String,
    /// More of the last call, and of new ones.
    pub calls: Vec<CallPart>,
    /// If calls have opened, all that has come after their opening.
    pub(super) opened: Option<String>,
}

impl Parts {
    /// Adds what came next.
    pub fn append(&mut self, later: Self) {
        self.text += &later.text;
        self.reasoning += &later.reasoning;
        for call in later.calls {
            match self.calls.last_mut().filter(|_| call.name.is_none()) {
                Some(last) => last.arguments += &call.arguments,
                None => self.calls.push(call),
            }
        }
    }
}

/// Some of a call.
#[derive(Clone, Debug, PartialEq)]
pub struct CallPart {
    /// If a call begins here, its whole name.
    pub name: Option<String>,
    /// More of its arguments, as JSON.
    pub arguments: String,
}

#[derive(Clone)]
enum Arguments {
    /// They have yet to open.
    Awaited,
    Literal(Literal),
    Xml(Xml),
}

/// Parses one reply.
#[derive(Clone)]
pub struct Parser {
    format: &'static Format,
    tools: Arc<[Tool]>,
    rules: Vec<(State, &'static str, State)>,
    one_call: bool,
    /// Whether text may follow calls. If not, it ends the reply.
    may_go_on: bool,
    /// If the answer is constrained, the only whitespace between a thought and it that is no part of it.
    gap: Option<&'static str>,
    state: State,
    /// What may be the start of a marker.
    held: String,
    /// Whitespace that counts only if more of the same part follows.
    spaces: String,
    has_text: bool,
    has_reasoning: bool,
    has_calls: bool,
    /// Whether a marker has come, so that the text is not all there is.
    is_marked: bool,
    /// All since an opening, until a name makes it a call.
    doubtful: Option<String>,
    name: String,
    tool: Option<usize>,
    arguments: Arguments,
    /// Arguments that await their name, as JSON.
    unnamed: Option<String>,
    parts: Parts,
}

impl Parser {
    pub(super) fn new(plan: &Plan) -> Self {
        use State::{Frame, Header, Name, Over, Start, Text};

        let (format, mut rules) = (plan.protocol.format, Vec::new());
        if !plan.tools.is_empty() {
            let mut add = |states: &[State], markers: &[&'static str], next| {
                rules.extend(states.iter().flat_map(|&state| markers.iter().map(move |&marker| (state, marker, next))));
            };
            let places: &[_] = if format.place == Place::Anywhere { &[Start, Text] } else { &[Start, Header] };
            add(places, format.openings, if format.head.is_empty() { Name } else { Frame });
            add(&[Frame], format.cues, Name);
            if format.cues == [JSON_NAME] {
                add(&[Frame], &[JSON_ARGUMENTS_FIRST], State::Arguments);
            }
            add(&[Frame], format.closings, Start);
            add(&[Start, Frame], format.halts, Over);
        }
        rules.extend(plan.protocol.thinking.map_or(&[][..], |thinking| thinking.rules));
        // Markers in a constrained answer are a part of it.
        rules.retain(|&(state, ..)| state != Text || plan.answer.is_none());
        let state = if rules.is_empty() { Text } else { plan.protocol.state };
        Self {
            format,
            tools: plan.tools.clone(),
            rules,
            one_call: plan.one_call,
            may_go_on: plan.protocol.is_own && !plan.needs_guide(),
            gap: plan.answer.as_ref().and(plan.protocol.thinking).map(|thinking| thinking.blank),
            state,
            held: String::new(),
            spaces: String::new(),
            has_text: false,
            has_reasoning: false,
            has_calls: false,
            is_marked: state == State::Reasoning,
            doubtful: None,
            name: String::new(),
            tool: None,
            arguments: Arguments::Awaited,
            unnamed: None,
            parts: Parts::default(),
        }
    }

    /// Takes the next chunk.
    pub fn push(&mut self, chunk: &str) -> Parts {
        self.read(chunk, false);
        mem::take(&mut self.parts)
    }

    /// Takes the last chunk, and gives what was held back too. A call that is cut short stays as far as it came, and
    /// is none if its name is not whole.
    pub fn finish(&mut self, chunk: &str) -> Parts {
        self.read(chunk, true);
        let Format { openings, head, place, .. } = self.format;
        let is_astray = |doubtful: &String| loosely(doubtful, &[openings[0], head].join("~")) == Found::No;
        if *place == Place::Unmarked || self.state == State::Frame && self.doubtful.as_ref().is_some_and(is_astray) {
            self.take_as_text();
        }
        if matches!(self.state, State::Start | State::Text) && !self.has_calls {
            self.release_spaces();
        }
        self.state = State::Over;
        mem::take(&mut self.parts)
    }

    /// Whether the model is thinking.
    pub fn is_reasoning(&self) -> bool {
        self.state == State::Reasoning
    }

    /// Whether the reply should end: it has all the calls that it may have, or goes on with what may not follow them.
    pub fn is_over(&self) -> bool {
        self.state == State::Over
    }

    /// Whether a special token means something here. Other ones are left out of a reply.
    pub(super) fn heeds(&self, token: &str) -> bool {
        let is_prose = matches!(self.state, State::Start | State::Reasoning | State::Text);
        let is_begun = self.state == State::Start && !self.held.is_empty();
        // Where calls need no marker, one that may come before them is no sign of a call.
        let mut rules = self.rules.iter().filter(|rule| rule.2 != State::Name || self.format.place != Place::Unmarked);
        !is_prose || rules.any(|&(state, marker, _)| (state == self.state || is_begun) && marker.contains(token))
    }

    fn read(&mut self, chunk: &str, is_last: bool) {
        let text = mem::take(&mut self.held) + chunk;
        let mut rest = &text[..];
        while let Some(len) = self.step(rest, is_last) {
            rest = &rest[len..];
        }
        self.held = rest.into();
    }

    /// Takes some bytes from the start of `text` and says how many, unless it must see more first.
    fn step(&mut self, text: &str, is_last: bool) -> Option<usize> {
        let character = text.chars().next()?;
        for &(_, marker, next) in self.rules.iter().filter(|&&(state, ..)| state == self.state) {
            match loosely(text, marker) {
                Found::Yes(len) => {
                    self.enter(next, text.split_at(len));
                    return Some(len);
                }
                Found::Maybe if !is_last => return None,
                _ => {}
            }
        }
        match self.state {
            State::Start if character.is_whitespace() => self.spaces.push(character),
            State::Start => {
                self.state = State::Text;
                return Some(0);
            }
            State::Reasoning | State::Text => self.say(character),
            State::Header | State::Over => {}
            State::Frame => {
                self.doubtful.iter_mut().for_each(|doubtful| doubtful.push(character));
                if self.doubtful.as_ref().is_some_and(|doubtful| doubtful.len() > MOST_HEAD_BYTES) {
                    self.take_as_text();
                }
            }
            State::Name
                if self.name.is_empty() && character.is_whitespace() && self.format.place != Place::Unmarked => {}
            State::Name if self.format.ends_name(character) => {
                self.begin_call(text);
                return Some(0);
            }
            State::Name => self.name.push(character),
            State::Arguments => return self.read_arguments(text, character),
        }
        Some(character.len_utf8())
    }

    fn enter(&mut self, next: State, (marker, after): (&str, &str)) {
        if matches!(next, State::Frame | State::Name) && self.state != State::Frame {
            self.doubtful = Some(String::new());
            if self.format.place != Place::Unmarked {
                self.parts.opened.get_or_insert_with(|| after.into());
            }
        }
        match &mut self.doubtful {
            Some(doubtful) => doubtful.push_str(marker),
            None => {
                self.spaces.clear();
                self.is_marked = true;
            }
        }
        self.state = next;
        if next == State::Start {
            self.unnamed = None;
            self.take_as_text();
        } else if next == State::Arguments {
            (self.doubtful, self.unnamed, self.arguments) = (None, Some(String::new()), Arguments::Awaited);
        }
    }

    fn say(&mut self, character: char) {
        let is_leading = self.is_marked && !self.has_text;
        if character.is_whitespace() && (self.is_reasoning() || is_leading || !self.tools.is_empty()) {
            self.spaces.push(character);
        } else if self.is_reasoning() {
            self.parts.reasoning.extend(self.spaces.drain(..).filter(|_| self.has_reasoning).chain([character]));
            self.has_reasoning = true;
        } else if self.has_calls && !self.may_go_on {
            self.state = State::Over;
        } else {
            self.release_spaces();
            self.parts.text.push(character);
            self.has_text = true;
        }
    }

    fn release_spaces(&mut self) {
        self.parts.text += match self.gap {
            _ if self.has_text || !self.is_marked => &self.spaces,
            Some(gap) => self.spaces.strip_prefix(gap).unwrap_or(&self.spaces),
            None => "",
        };
        self.spaces.clear();
    }

    /// What looked like the start of a call is none.
    fn take_as_text(&mut self) {
        if let Some(doubtful) = self.doubtful.take() {
            self.state = State::Text;
            (doubtful + &mem::take(&mut self.name)).chars().for_each(|character| self.say(character));
        }
    }

    fn begin_call(&mut self, after: &str) {
        self.tool = self.tools.iter().position(|tool| tool.name == self.name);
        if self.format.place == Place::Unmarked && self.doubtful.is_some() {
            if self.tool.is_none() || !after.starts_with('"') {
                return self.take_as_text();
            }
            self.parts.opened = Some(self.name.clone() + after);
        }
        if self.name.is_empty() {
            self.state = State::Frame;
            return;
        }
        self.state = if self.unnamed.is_some() { self.after_call() } else { State::Arguments };
        let arguments = self.unnamed.take().unwrap_or_default();
        self.parts.calls.push(CallPart { name: Some(mem::take(&mut self.name)), arguments });
        self.spaces.clear();
        (self.doubtful, self.has_calls, self.is_marked) = (None, true, true);
        self.arguments =
            if self.format.notation == Notation::Xml { Arguments::Xml(Xml::default()) } else { Arguments::Awaited };
    }

    fn read_arguments(&mut self, text: &str, character: char) -> Option<usize> {
        let mut json = String::new();
        let (len, is_done) = match &mut self.arguments {
            Arguments::Literal(literal) => (literal.read(text, &mut json)?, literal.is_done()),
            Arguments::Xml(xml) => (xml.read(text, self.tool.map(|tool| &self.tools[tool]), &mut json)?, xml.is_done()),
            Arguments::Awaited => {
                if character == if self.format.notation == Notation::Python { '(' } else { '{' } {
                    (json, self.arguments) = ("{".into(), Arguments::Literal(Literal::inside('}')));
                } else if character == '}' {
                    // The call's own object ends, with no arguments in it.
                    json = "{}".into();
                }
                (character.len_utf8(), character == '}')
            }
        };
        match self.unnamed.as_mut().or(self.parts.calls.last_mut().map(|call| &mut call.arguments)) {
            Some(arguments) => *arguments += &json,
            None if json.is_empty() => {}
            None => self.parts.calls.push(CallPart { name: None, arguments: json }),
        }
        if is_done {
            self.state = if self.unnamed.is_some() { State::Frame } else { self.after_call() };
        }
        Some(len)
    }

    fn after_call(&self) -> State {
        if self.one_call { State::Over } else { State::Frame }
    }
}
