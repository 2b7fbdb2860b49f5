//! How each family writes its calls and its reasoning. A format is only data, from which come its parser, its grammar
//! and the text of earlier calls.
//!
//! The texts are [patterns](super::pattern). Where there are several, the first is the usual one.

use super::parser::State::{self, Header, Reasoning, Start, Text};
use crate::Tokenizer;

/// How arguments are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Notation {
    /// `{"port": "Hull", "days": 2}`
    Json,
    /// `(port="Hull", days=2)`
    Python,
    /// `{port:<escape>Hull<escape>,days:2}`
    Gemma,
    /// `<parameter=days>`, the value and `</parameter>`, each on its line, and `</function>` after the last.
    Xml,
}

pub(super) const GEMMA_QUOTE: &str = "<escape>";
pub(super) const XML_KEY: &str = "<parameter=";
pub(super) const XML_VALUE_END: &str = "\n</parameter>";
pub(super) const XML_END: &str = "</function>";

/// Where in a reply calls can open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Anywhere,
    /// Before the text of a message.
    First,
    /// The same, and an answer could begin alike, so it is a call only if it names a tool.
    Unmarked,
}

/// Calls are `opening head NAME neck ARGUMENTS tail (joint NAME neck ARGUMENTS tail)* foot`.
#[derive(Debug, PartialEq)]
pub(crate) struct Format {
    pub(super) openings: &'static [&'static str],
    pub(super) head: &'static str,
    pub(super) necks: &'static [&'static str],
    pub(super) notation: Notation,
    pub(super) tails: &'static [&'static str],
    pub(super) joints: &'static [&'static str],
    pub(super) foot: &'static str,
    pub(super) place: Place,
    /// The parser passes over all that is around names and arguments, up to one of these, which a name follows,
    pub(super) cues: &'static [&'static str],
    /// or one of these, after which there may be text again,
    pub(super) closings: &'static [&'static str],
    /// or one of these, with which the model begins to make up a result.
    pub(super) halts: &'static [&'static str],
    /// Its templates show only one call in a turn.
    pub one_a_turn: bool,
    /// Its templates take only ids of nine characters.
    pub short_ids: bool,
}

pub(super) const JSON_NAME: &str = "\"name\"~: \"";
/// With no guide, a model may put them before the name.
pub(super) const JSON_ARGUMENTS_FIRST: &str = "{~\"arguments\"~:";

/// Of Hermes and Qwen, and of any model that has none of its own.
pub(crate) const TAGGED_JSON: Format = Format {
    openings: &["<tool_call>"],
    head: "\n{~\"name\": \"",
    necks: &["\", \"arguments\": "],
    notation: Notation::Json,
    tails: &["~}\n</tool_call>"],
    joints: &["\n<tool_call>\n{~\"name\": \""],
    foot: "",
    place: Place::Anywhere,
    cues: &[JSON_NAME],
    closings: &["</tool_call>"],
    halts: &["<tool_response>"],
    one_a_turn: false,
    short_ids: false,
};

const QWEN_XML: Format = Format {
    head: "\n<function=",
    necks: &[">\n"],
    notation: Notation::Xml,
    tails: &["\n</tool_call>"],
    joints: &["\n<tool_call>\n<function="],
    cues: &["<function="],
    ..TAGGED_JSON
};

const LLAMA: Format = Format {
    openings: &["{~\"name\": \"", "<|python_tag|>~{~\"name\": \"", "{~\"type\": \"function\", \"name\": \""],
    head: "",
    necks: &["\", \"parameters\": ", "\", \"arguments\": "],
    tails: &["~}"],
    joints: &["; {~\"name\": \"", "\n{~\"name\": \""],
    place: Place::Unmarked,
    closings: &[],
    halts: &["<|eom_id|>"],
    one_a_turn: true,
    ..TAGGED_JSON
};

const MISTRAL_LIST: Format = Format {
    openings: &["[TOOL_CALLS]"],
    head: "~[~{~\"name\": \"",
    tails: &["~}", ", \"id\": \"#\"~}"],
    joints: &[", {~\"name\": \""],
    foot: "~]",
    closings: &["]"],
    halts: &["[TOOL_RESULTS]"],
    short_ids: true,
    ..TAGGED_JSON
};

const MISTRAL: Format = Format {
    head: "",
    necks: &["[ARGS]~", "[CALL_ID]#[ARGS]~"],
    tails: &[""],
    joints: &["~[TOOL_CALLS]"],
    foot: "",
    cues: &["[TOOL_CALLS]"],
    closings: &[],
    ..MISTRAL_LIST
};

const FUNCTION_GEMMA: Format = Format {
    openings: &["<start_function_call>"],
    head: "call:",
    necks: &[""],
    notation: Notation::Gemma,
    tails: &["<end_function_call>"],
    joints: &["~<start_function_call>call:"],
    cues: &["call:"],
    closings: &["<end_function_call>"],
    halts: &["<start_function_response>"],
    ..TAGGED_JSON
};

const LFM2: Format = Format {
    openings: &["<|tool_call_start|>"],
    head: "~[~",
    necks: &[""],
    notation: Notation::Python,
    tails: &[""],
    joints: &[", "],
    foot: "~]~<|tool_call_end|>",
    cues: &["[", ","],
    closings: &["<|tool_call_end|>"],
    halts: &["<|tool_response_start|>"],
    ..TAGGED_JSON
};

const DEEPSEEK_V3_1: Format = Format {
    openings: &["<｜tool▁calls▁begin｜>"],
    head: "~<｜tool▁call▁begin｜>",
    necks: &["<｜tool▁sep｜>~"],
    tails: &["~<｜tool▁call▁end｜>"],
    joints: &["~<｜tool▁call▁begin｜>"],
    foot: "~<｜tool▁calls▁end｜>",
    cues: &["<｜tool▁call▁begin｜>"],
    closings: &["<｜tool▁calls▁end｜>"],
    halts: &["<｜tool▁outputs▁begin｜>", "<｜tool▁output▁begin｜>"],
    ..TAGGED_JSON
};

const DEEPSEEK_V3: Format = Format {
    head: "~<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
    necks: &["\n```json\n"],
    tails: &["\n```<｜tool▁call▁end｜>"],
    joints: &["\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>"],
    cues: &["<｜tool▁sep｜>"],
    ..DEEPSEEK_V3_1
};

const KIMI: Format = Format {
    openings: &["<|tool_calls_section_begin|>"],
    head: "~<|tool_call_begin|>functions.",
    necks: &[":#<|tool_call_argument_begin|>"],
    tails: &["~<|tool_call_end|>"],
    joints: &["~<|tool_call_begin|>functions."],
    foot: "~<|tool_calls_section_end|>",
    cues: &["functions."],
    closings: &["<|tool_calls_section_end|>"],
    halts: &[],
    ..TAGGED_JSON
};

/// The recipient comes after the channel or before it.
const HARMONY: Format = Format {
    openings: &["<|channel|>commentary to=functions.", " to=functions."],
    head: "",
    necks: &[
        " <|constrain|>~json<|message|>",
        "<|channel|>commentary json<|message|>",
        "<|channel|>commentary <|constrain|>~json<|message|>",
        "<|channel|>commentary<|message|>",
        " json<|message|>",
        "<|message|>",
    ],
    tails: &["<|call|>", "<|end|>"],
    joints: &["<|start|>assistant<|channel|>commentary to=functions."],
    place: Place::First,
    cues: &[],
    closings: &["<|call|>", "<|end|>"],
    halts: &["<|start|>functions."],
    one_a_turn: true,
    ..TAGGED_JSON
};

/// A template has the first format whose signs are all in its source.
const SIGNS: [(&[&str], &Format); 12] = [
    (&["<|channel|>"], &HARMONY),
    (&["<start_function_call>"], &FUNCTION_GEMMA),
    (&["<tool_call>", XML_KEY], &QWEN_XML),
    (&["<tool_call>"], &TAGGED_JSON),
    (&["<｜tool▁sep｜>", "```json"], &DEEPSEEK_V3),
    (&["<｜tool▁sep｜>"], &DEEPSEEK_V3_1),
    (&["<|tool_calls_section_begin|>"], &KIMI),
    (&["[TOOL_CALLS]", "[ARGS]"], &MISTRAL),
    (&["[TOOL_CALLS]"], &MISTRAL_LIST),
    (&["<|tool_call_start|>"], &LFM2),
    (&["<|im_start|>", "List of tools: "], &LFM2),
    (&["<|start_header_id|>", "ipython"], &LLAMA),
];

impl Format {
    pub fn of_template(source: &str) -> Option<&'static Self> {
        SIGNS.iter().find(|(signs, _)| signs.iter().all(|sign| source.contains(sign))).map(|&(_, format)| format)
    }

    /// The token that opens calls, if one does.
    pub fn opening_token(&self, tokenizer: &Tokenizer) -> Option<u32> {
        tokenizer.token_id(self.openings[0])
    }

    /// Whether each call has an opening and a closing of its own.
    pub(super) fn closes_each(&self) -> bool {
        self.closings.iter().any(|closing| self.tails[0].ends_with(closing))
    }

    pub(super) fn ends_name(&self, character: char) -> bool {
        character.is_whitespace() || "\"`<>[](){".contains(character) || self.necks[0].starts_with(character)
    }
}

/// A reply that reasons is `open THOUGHT close gap`, and then its calls, or `answer` and its text.
#[derive(Debug)]
pub(crate) struct Thinking {
    pub open: &'static str,
    pub close: &'static str,
    pub(super) gap: &'static str,
    pub(super) answer: &'static str,
    /// What a model writes when it has nothing to think, and again before its answer.
    pub(super) blank: &'static str,
    /// In a state, a marker leads to another state.
    pub(super) rules: &'static [(State, &'static str, State)],
}

impl Thinking {
    /// Whether the thought is set off within the reply's one message, and is no message of its own.
    pub fn is_tagged(&self) -> bool {
        self.answer.is_empty()
    }
}

pub(crate) const THINKINGS: [Thinking; 3] = [
    Thinking {
        open: "<|channel|>analysis<|message|>",
        close: "<|end|>",
        gap: "<|start|>assistant",
        answer: "<|channel|>final<|message|>",
        blank: "",
        rules: &[
            (Start, "<|channel|>", Header),
            (Start, "<|start|>", Header),
            (Header, "analysis<|message|>", Reasoning),
            (Header, "<|message|>", Text),
            (Reasoning, "<|end|>", Start),
            (Text, "<|end|>", Start),
        ],
    },
    Thinking {
        open: "[THINK]",
        close: "[/THINK]",
        gap: "~",
        answer: "",
        blank: "",
        rules: &[(Start, "[THINK]", Reasoning), (Reasoning, "[/THINK]", Start)],
    },
    Thinking {
        open: "<think>",
        close: "</think>",
        gap: "\n\n",
        answer: "",
        blank: "\n\n",
        rules: &[(Start, "<think>", Reasoning), (Reasoning, "</think>", Start)],
    },
];
