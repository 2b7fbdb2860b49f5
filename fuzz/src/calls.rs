//! Replies in each format of calls. What they say must not depend on where their chunks end.

use std::sync::Arc;

use blueshift_testkit::{Rng, case};
use blueshift_text::{Chat, Demands, Grammar, Parts, Plan, Tokenizer, ToolChoice};
use pollster::block_on;
use serde_json::json;

use super::{
    Sample, Verdict,
    families::{FAMILIES, tools},
    file::File,
    folder::Damaged,
};

const FILE: &str = "reply";
/// The one way in which gpt-oss thinks.
const ANALYSIS: &str = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";

pub fn all() -> Vec<Sample> {
    let tokenizer = Arc::new(block_on(Tokenizer::from_folder(&case("llama").files())).unwrap().unwrap());
    let (tools, messages, mut all) = (tools(), [json!({ "role": "user", "content": "Well?" })], Vec::new());
    let usual = Demands { tools: &tools, ..Demands::default() };
    let demands = [
        ("", usual.clone()),
        ("<think>\nHm.\n</think>\n\n", usual.clone()),
        ("[THINK]Hm.[/THINK]", Demands { tool_choice: ToolChoice::Function("book".into()), ..usual.clone() }),
        ("<think> </think>\n\n", Demands { answer: Some(Grammar::Regex("a".into())), ..usual }),
    ];
    for family in &FAMILIES {
        for (thought, demands) in &demands {
            let thought = if family.name == "gpt-oss" && !thought.is_empty() { ANALYSIS } else { thought };
            // A template that mentions a kind of thought makes the parser look for it.
            let template = format!("{{# {thought} #}}{}", family.template());
            let chat = Chat { tools: Some(&tools), template: Some(&template), ..Chat::new(&messages) };
            let protocol = tokenizer.prepare(&Chat { now_s: Some(0), ..chat }).unwrap().protocol;
            let (tokenizer, plan) =
                (tokenizer.clone(), Plan::new(tokenizer.clone(), protocol, demands.clone()).unwrap());
            let reply = File::bytes(format!("{thought}{}", family.script("a \"b\" \\ 'c'\n")));
            let name = format!("{} after {thought:?}", family.name);
            all.push(Sample::new(name, [(FILE.into(), reply)], move |files| read(&tokenizer, &plan, &files)));
        }
    }
    all
}

fn read(tokenizer: &Tokenizer, plan: &Plan, files: &Damaged) -> Verdict {
    let bytes = files.bytes(FILE).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let (whole, mut rng) = (parse(plan, [&*text]), Rng::new(bytes.len() as u64));
    assert_eq!(parse(plan, text.split_inclusive(|_| true)), whole, "letter by letter: {text:?}");
    assert_eq!(parse(plan, text.split_inclusive(|_| rng.below(6) == 0)), whole, "in chunks: {text:?}");
    if files.is_deep {
        let mut reader = plan.reader(false);
        tokenizer.encode(&text, false)?.into_iter().for_each(|id| _ = reader.push(id));
        reader.finish();
    }
    assert!(whole.calls.iter().all(|call| call.name.is_some()), "a call has no name: {text:?}");
    if whole.calls.is_empty() { Err("its calls are lost".into()) } else { Ok(()) }
}

fn parse<'a>(plan: &Plan, chunks: impl IntoIterator<Item = &'a str>) -> Parts {
    let (mut parser, mut all) = (plan.parser(), Parts::default());
    chunks.into_iter().for_each(|chunk| all.append(parser.push(chunk)));
    all.append(parser.finish(""));
    all
}
