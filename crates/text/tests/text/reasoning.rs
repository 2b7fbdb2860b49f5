//! Reasoning: told from the answer, turned off, and before a constrained answer.

use blueshift_text::{Chat, Demands};
use serde_json::json;

use crate::calls::support::{MARKERS, Markers, Said, Speaker, parse_every_way, read};

const MARKED: &str = "<think> </think> [THINK] [/THINK] <|start|> <|channel|> <|message|> <|end|>";

/// A template, a reply that thinks `Hm, 2 < 3.` and says `42`, and what turning thinking off adds to the prompt.
const CASES: [(&str, &str, &str); 5] = [
    ("{{ '<think></think>' if enable_thinking is false }}", "\n<think>\nHm, 2 < 3.\n</think>\n\n42", "<think></think>"),
    ("{# <think> #}", "<think>Hm, 2 < 3.</think>42", "<think>\n\n</think>\n\n"),
    ("<think>\n\n", "Hm, 2 < 3.\n</think>\n\n42", "\n</think>\n\n"),
    ("{# [THINK] #}", "[THINK]Hm, 2 < 3.[/THINK]42", "[THINK][/THINK]"),
    (
        "{# <|channel|> #}<|start|>assistant",
        "<|channel|>analysis<|message|>Hm, 2 < 3.<|end|><|start|>assistant<|channel|>final<|message|>42",
        "<|channel|>analysis<|message|><|end|><|start|>assistant<|channel|>final<|message|>",
    ),
];

fn said(reasoning: &str, text: &str) -> Said {
    Said { reasoning: reasoning.into(), text: text.into(), calls: Vec::new() }
}

#[test]
fn an_earlier_thought_is_written_out_for_mistral() {
    let speaker = Speaker::new("{# [THINK] #}{{ messages[0].content }}", MARKED, Markers::Special);
    let messages = [json!({"role": "assistant", "content": "42", "reasoning_content": "Hm."})];
    assert_eq!(speaker.0.encode_chat(&Chat::new(&messages)).unwrap(), speaker.ids("[THINK]Hm.[/THINK]42"));
}

#[test]
fn reasoning_comes_apart_and_can_be_turned_off() {
    for ((template, reply, added), kind) in CASES.into_iter().flat_map(|case| MARKERS.map(|kind| (case, kind))) {
        let speaker = Speaker::new(template, MARKED, kind);
        let (prompt, plan) = speaker.ask(None, Demands::default());
        assert_eq!(parse_every_way(&plan, reply), said("Hm, 2 < 3.", "42"));
        assert_eq!(read(&plan, &speaker.ids(&format!("{reply}<s> \n"))), said("Hm, 2 < 3.", "42 \n"));
        assert_eq!(parse_every_way(&plan, reply.split(" 3").next().unwrap()), said("Hm, 2 <", ""));

        let (off, plan) = speaker.ask(Some(false), Demands::default());
        assert_eq!(off, prompt + added);
        assert_eq!(parse_every_way(&plan, "42"), said("", "42"));
    }
}

#[test]
fn only_a_reasoning_model_thinks_and_only_at_first() {
    let plain = Speaker::new("{{ messages[0].content.split('</think>')[-1] }}", "", Markers::Spelt);
    let (prompt, plan) = plain.ask(Some(false), Demands::default());
    assert_eq!((&prompt[..], plan.parser().push(" <think>a").text), ("Well?", " <think>a".into()));
    let (_, plan) = Speaker::new("{# <think> #}", "", Markers::Spelt).ask(None, Demands::default());
    for text in [" Write <think>a</think>. ", "<thin", " \n"] {
        assert_eq!(parse_every_way(&plan, text), said("", text));
    }
}

#[cfg(feature = "grammar")]
#[test]
fn a_constraint_or_a_required_call_comes_after_the_thought() {
    use blueshift_text::{Grammar, ToolChoice};

    use crate::calls::families::{Family, calls, tools};

    for ((template, reply, _), kind) in CASES.into_iter().flat_map(|case| MARKERS.map(|kind| (case, kind))) {
        println!("{template} with {kind:?}");
        let speaker = Speaker::new(template, MARKED, kind);
        let demands = || Demands { answer: Some(Grammar::Regex(" ?[0-9]+".into())), ..Demands::default() };
        let [on, off] = [None, Some(false)].map(|think| speaker.ask(think, demands()).1);
        let reply = reply.trim_start();
        assert!(speaker.takes(&on, reply) && !speaker.takes(&on, &reply.replace("42", "many")));
        assert!(!speaker.takes(&on, reply.split(" 3").next().unwrap()));
        let spaced = reply.replace("42", " 42");
        assert!(speaker.takes(&on, &spaced) && read(&on, &speaker.ids(&spaced)).text == " 42");
        assert!(speaker.takes(&off, "42") && !speaker.takes(&off, reply));

        let family = Family::named(if reply.contains("<|channel|>") { "gpt-oss" } else { "generic" });
        let (_, plan) =
            speaker.ask(None, Demands { tools: &tools(), tool_choice: ToolChoice::Required, ..Demands::default() });
        let calling = reply.replace("<|channel|>final<|message|>", "").replace("42", &family.script(""));
        assert!(speaker.takes(&plan, &calling) && !speaker.takes(&plan, reply));
        let said = read(&plan, &speaker.ids(&calling));
        assert_eq!((said.values(), &said.reasoning[..]), (calls(""), "Hm, 2 < 3."));
    }
}
