//! The chat formats that a manifest can name, as Jinja that stands alone, so that a converted model keeps it.

const CHECKS: &str = include_str!("checks.jinja");
const TURNS: &str = include_str!("turns.jinja");
const GEMMA: &str = include_str!("gemma.jinja");
const TRANSLATE_GEMMA: &str = include_str!("translategemma.jinja");

const LLAMA3_START: &str = "<|begin_of_text|>";

/// `start` is the token that the tokenizer puts before a text, if any. `thinking` holds unless the prompt says.
pub fn source(name: &str, start: Option<&str>, thinking: bool) -> String {
    let chatml = || turns("<|im_start|>", r"\n", r"\n", r"<|im_end|>\n");
    let body = match name {
        "gemma" => GEMMA.into(),
        "translategemma" => TRANSLATE_GEMMA.into(),
        "chatml" => chatml(),
        "qwen" => format!("{{%- set thinking = {thinking} -%}}\n{}{}", chatml(), include_str!("qwen.jinja")),
        "gpt-oss" => turns("<|start|>", "<|message|>", "<|channel|>final<|message|>", "<|end|>"),
        "llama3" => {
            let header_end = r"<|end_header_id|>\n\n";
            LLAMA3_START.to_owned() + &turns("<|start_header_id|>", header_end, header_end, "<|eot_id|>")
        }
        _ => return refusal(name),
    };
    let lacks_start = start.is_some_and(|start| !body.starts_with(start));
    [CHECKS, if lacks_start { "{{- bos_token -}}\n" } else { "" }, &body].concat()
}

/// Each message is `open`, its role, what follows that role, its text, and `close`.
fn turns(open: &str, after_role: &str, after_assistant: &str, close: &str) -> String {
    let marks = [("open", open), ("after_role", after_role), ("after_assistant", after_assistant), ("close", close)];
    marks.map(|(name, text)| format!("{{%- set {name} = '{text}' -%}}\n")).concat() + TURNS
}

/// An unknown format stands in the way of conversations only.
fn refusal(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_. ".contains(c), "?");
    format!(
        "{{{{ raise_exception('the manifest names the chat format \"{name}\", which is not implemented; gemma, llama3, \
         chatml, qwen, gpt-oss and translategemma are. Supply a template, or give the prompt as raw text') }}}}"
    )
}
