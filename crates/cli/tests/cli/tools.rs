//! Tools, reasoning and control tokens.

use serde_json::{Value, json};

use crate::{Desk, text};

fn desk() -> Desk {
    let desk = Desk::new("llama");
    let parameters = json!({"properties": {"on": {"const": true}}, "required": ["on"]});
    desk.write("tools.json", json!([{"name": "lamp", "parameters": parameters}, {"name": "clock"}]).to_string());
    desk
}

#[test]
fn a_call_is_printed_as_it_can_be_sent_back() {
    let (desk, options) = (desk(), "--context 4096 --tools tools.json");
    let reply = desk.json(&format!("run folder Hi {options} --tool-choice lamp"));
    let function = &reply["tool_calls"][0]["function"];
    assert!(reply["finish_reason"] == "tool_calls" && reply["text"] == "" && function["name"] == "lamp", "{reply}");
    assert_eq!(serde_json::from_str::<Value>(function["arguments"].as_str().unwrap()).unwrap(), json!({"on": true}));

    let turns = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": reply["tool_calls"]}]);
    desk.write("turns.json", turns.to_string());
    let again = desk.json("tokenize folder --messages turns.json --tools tools.json");
    assert!(again["text"].as_str().unwrap().contains(r#"{"name": "lamp", "arguments": {"on": true}}"#), "{again}");

    // After a snapshot too, and as a line of its own.
    desk.json(&format!("run folder Hi {options} --save-snapshot state --max-tokens 0"));
    let line = format!("run folder ! {options} --snapshot state --tool-choice required --no-parallel-tool-calls");
    let output = desk.run(&line, "");
    assert_eq!(crate::document(&output)["type"], "function");
}

#[test]
fn reasoning_is_no_part_of_the_result() {
    let desk = desk();
    desk.write("own.jinja", "{{ level + 1 }}{{ word }}<think>");
    // Token 124 is `x`.
    let line = "folder Hi --chat-template own.jinja --variable level=1 --variable word=a=b";
    let run = format!("run {line} --max-tokens 3 --logit-bias 124=1000");
    let (on, off, output) = (desk.json(&run), desk.json(&format!("{run} --think off")), desk.run(&run, ""));
    assert_eq!(
        [&on["reasoning_content"], &on["text"], &off["reasoning_content"], &off["text"]],
        ["xxx", "", "", "xxx"]
    );
    assert!(
        on["usage"]["reasoning_tokens"] == 3 && text(&output.stdout) == "\n" && text(&output.stderr).contains("xxx\n")
    );
    assert_eq!(desk.json(&format!("tokenize {line} --think off"))["text"], "2a=b<think>\n\n</think>\n\n");
}

#[test]
fn control_tokens_need_their_flag() {
    let desk = desk();
    let ends = |flag| {
        let ids = desk.json(&format!("tokenize folder <|end|>{flag}"))["ids"].take();
        ids.as_array().unwrap().iter().filter(|&id| id == 2).count()
    };
    assert_eq!(["", " --control-tokens"].map(ends), [1, 2]);
}
