//! Tool calls in every format: from a model's output to JSON, and back through its template.
//!
//! `BLUESHIFT_TEST_TEMPLATES` lists folders as `PATH` does. The publishers' templates in them are checked too.

pub mod families;
#[cfg(feature = "grammar")]
pub mod guides;
pub mod support;

use blueshift_text::{Chat, Demands, Plan, Protocol, ToolChoice};
use families::{FAMILIES, Family, calls, tools};
use serde_json::{Value, json};
use support::{MARKERS, Markers, Said, Speaker, parse, parse_every_way, read, templates};

/// It has what ends a string or a call in one format or another.
const NOTE: &str = " \"a\" 'b' \\\" \\n {c}]),\n\t</tool_call> </parameter> <esc ```\n";

fn long_note() -> String {
    r#""'\"'" said "she", "#.repeat(2800)
}

/// With thinking off, so that the reply begins with its calls.
fn direct(speaker: &Speaker) -> Plan {
    speaker.ask(Some(false), Demands { tools: &tools(), ..Demands::default() }).1
}

#[test]
fn parallel_calls_with_typed_arguments_parse_wherever_the_output_is_split() {
    for (family, name, template) in templates() {
        let (script, speaker) = (family.script(NOTE), Speaker::new(&template, "", Markers::Spelt));
        let said = parse_every_way(&direct(&speaker), &script);
        assert_eq!((said.values(), &said.text[..]), (calls(NOTE), ""), "{name}");

        // A token for each byte, which splits characters too.
        let bytes = speaker.0.token_bytes(1000);
        let ids = script.bytes().map(|byte| bytes.iter().position(|token| *token == [byte]).unwrap() as u32);
        assert_eq!(read(&direct(&speaker), &Vec::from_iter(ids)), said, "{name}");
        for kind in MARKERS {
            let speaker = Speaker::new(&template, family.markers, kind);
            assert_eq!(read(&direct(&speaker), &speaker.ids(&script)), said, "{name} with {kind:?}");
        }
    }
}

#[test]
fn an_argument_of_50_kb_full_of_quotes_is_streamed() {
    let note = long_note();
    assert!(note.len() > 50 << 10);
    for (family, name, template) in templates() {
        let (script, plan) = (family.script(&note), direct(&Speaker::new(&template, "", Markers::Spelt)));
        assert_eq!(parse(&plan, script.split_inclusive(|_| true)).values(), calls(&note), "{name}");
        let early = plan.parser().push(&script[..script.floor_char_boundary(40_000)]);
        assert!(early.calls[1].arguments.len() > 20_000, "{name}");
    }
}

#[test]
fn a_call_that_is_cut_short_stays_as_far_as_it_came() {
    for (family, name, template) in templates() {
        let (script, plan) = (family.script(NOTE), direct(&Speaker::new(&template, "", Markers::Spelt)));
        let whole = parse(&plan, [&script[..]]);
        for (at, _) in script.char_indices() {
            let Said { text, calls, .. } = parse(&plan, [&script[..at]]);
            // Only the beginning of an opening can be text.
            assert!(
                text.len() < 30 && !text.contains(['"', '\n']) || family.name == "llama3" && calls.is_empty(),
                "{name}: {text}"
            );
            for ((name, some), (whole_name, all)) in calls.iter().zip(&whole.calls) {
                assert!(name == whole_name && all.starts_with(some), "{name} {some}");
            }
        }
    }
}

/// A round of calls as a client sends it back: arguments as text, no content, and ids and an order of its own.
fn render_back(speaker: &Speaker, said: &Said) -> String {
    let id = |index| format!("call_of_a_client_{index}");
    let calls = said.calls.iter().zip(0..).map(|((name, arguments), index)| {
        json!({"id": id(index), "type": "function", "function": {"name": name, "arguments": arguments}})
    });
    let mut messages = vec![
        json!({"role": "system", "content": "Be brief."}),
        json!({"role": "user", "content": "Well?"}),
        json!({"role": "assistant", "content": null, "tool_calls": Vec::from_iter(calls)}),
    ];
    let results = (0..said.calls.len()).rev();
    messages
        .extend(results.map(|at| json!({"role": "tool", "tool_call_id": id(at), "content": format!("result {at}")})));
    speaker.0.render(&Chat { tools: Some(&tools()), now_s: Some(0), ..Chat::new(&messages) }).unwrap()
}

#[test]
fn calls_render_back_as_the_model_would_write_them() {
    for (family, name, template) in templates() {
        println!("{name}");
        let speaker = Speaker::new(&template, family.markers, Markers::Special);
        let plan = direct(&speaker);
        for note in [NOTE, &long_note()] {
            let text = render_back(&speaker, &parse(&plan, [&family.script(note)[..]]));
            assert!(["clock", "result 0", "result 1"].iter().all(|word| text.contains(word)), "{text:.3000}");
            let turns = text.split_once("Well?").unwrap().1;
            let found = match family.name {
                // Each call has a turn, which its result follows.
                "llama3" | "gpt-oss" => {
                    assert!(turns.find("result 0") < turns.find("book_log"));
                    let opening = if family.name == "llama3" { "{\"name\": \"book" } else { " to=functions.book" };
                    turns
                        .match_indices(opening)
                        .map(|(at, _)| parse(&plan, [&turns[at..]]).values().remove(0))
                        .collect()
                }
                _ => parse(&plan, [turns.split("result ").next().unwrap()]).values(),
            };
            assert_eq!(found, calls(note), "{turns:.3000}");
        }
        let script = family.script("cut here");
        let cut = parse(&plan, [script.split(" here").next().unwrap()]);
        assert!(cut.calls[1].1.ends_with("\"cut") && render_back(&speaker, &cut).contains("cut"));
    }
}

#[test]
fn a_template_with_three_roles_or_two_gets_tools_and_results_in_its_turns() {
    let turns = "{% for m in messages %}({{ m.role }}){{ m.content }}{% endfor %}";
    let strict = turns.replace("%}(", "%}{{ raise_exception('no') if m.role != loop.cycle('user', 'assistant') }}(");
    let said = Said { calls: vec![("clock".into(), String::new()); 2], ..Said::default() };
    let call = "<tool_call>\n{\"name\": \"clock\", \"arguments\": {}}\n</tool_call>";
    let results = "<tool_response>\nresult 1\n</tool_response>\n<tool_response>\nresult 0\n</tool_response>";
    for (template, start, question) in [(turns, "(system)", "(user)Well?"), (&strict, "(user)", "\n\nWell?")] {
        let text = render_back(&Speaker::new(template, "", Markers::Spelt), &said);
        assert!(text.starts_with(&format!("{start}Be brief.\n\n")) && text.contains("Books a berth."), "{text}");
        assert!(text.ends_with(&format!("{question}(assistant){call}\n{call}(user){results}")), "{text}");
    }
}

#[test]
fn text_around_calls_stays_and_what_only_looks_like_one_is_text() {
    let said = |family, text| parse_every_way(&direct(&Speaker::of(Family::named(family), Markers::Spelt)), text);
    let around = said("hermes", "Let me see.\n\n<tool_call>{\"name\":\"clock\"}</tool_call>\nSo.\n");
    assert_eq!((&around.text[..], around.values()), ("Let me see.\nSo.", vec![("clock".into(), json!({}))]));
    let preamble = said(
        "gpt-oss",
        "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>analysis to=functions.clock code<|message|>{}",
    );
    assert_eq!((&preamble.text[..], preamble.calls.len()), ("Wait.", 1));
    for text in [
        "<|python_tag|>{\"name\":\"clock\",\"parameters\":{}}",
        "\n{\"type\": \"function\", \"name\": \"clock\", \"parameters\": {}}",
    ] {
        assert_eq!(said("llama3", text), Said { calls: vec![("clock".into(), "{}".into())], ..Said::default() });
    }
    for (family, text) in [
        ("hermes", " a < b, <tool_ and <tool_call>no call</tool_call> \n"),
        ("hermes", "The tag `<tool_call>` opens a call.\n"),
        ("hermes", &format!("The tag <tool_call> {}", "opens a call. ".repeat(20))),
        ("llama3", " {\"name\": \"Nansen\", \"ship\": {\"name\": \"clock\"}}"),
        ("llama3", "{\"name\": \"clock tower\"}"),
        ("llama3", "Say {\"name\": \"clock\", \"parameters\": {}}"),
    ] {
        assert_eq!(said(family, text), Said { text: text.into(), ..Said::default() });
    }
}

#[test]
fn arguments_may_come_before_the_name() {
    let arguments = json!({"name": "Fram", "note": NOTE.repeat(9)});
    let (first, second) = (json!({"arguments": arguments, "name": "book"}), json!({"name": "clock", "arguments": {}}));
    for (family, text) in [
        ("hermes", format!("<tool_call>\n{first}\n</tool_call><tool_call>{second}</tool_call>")),
        ("mistral-list", format!("[TOOL_CALLS][{first}, {second}]")),
    ] {
        let (speaker, tools) = (Speaker::of(Family::named(family), Markers::Spelt), tools());
        let said = parse_every_way(&direct(&speaker), &text);
        assert_eq!(said.values(), [("book".into(), arguments.clone()), ("clock".into(), json!({}))]);
        assert_eq!(said.text, "");
        let one = speaker.ask(None, Demands { tools: &tools, one_call: true, ..Demands::default() }).1;
        assert_eq!(parse(&one, [&text[..]]).calls, said.calls[..1]);
    }
}

#[test]
fn a_user_may_speak_right_after_a_result_and_the_tools_may_be_gone() {
    let call = json!({"id": "1", "type": "function", "function": {"name": "clock", "arguments": "{}"}});
    let messages = [
        json!({"role": "system", "content": "Be brief."}),
        json!({"role": "user", "content": "Well?"}),
        json!({"role": "assistant", "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": "1", "content": "noon"}),
        json!({"role": "user", "content": "Stop."}),
    ];
    let render = |template: &str, tools| {
        Speaker::new(template, "", Markers::Spelt).0.render(&Chat { tools, now_s: Some(0), ..Chat::new(&messages) })
    };
    let (tools, plain) = (tools(), Family::named("mistral").template());
    for (_, name, template) in templates() {
        assert!(render(&template, Some(&tools)).expect(name).contains("Stop."), "{name}");
    }
    let strict = "{% for m in messages if m.role == 'user' %}{{ raise_exception('no') if not loop.first }}{% endfor %}";
    assert!(render(&plain, Some(&tools)).unwrap().ends_with("(tool)noon(user)Stop.(assistant)"));
    assert!(render(&(plain + strict), Some(&tools)).unwrap().ends_with("(tool)noon\nStop.(assistant)"));

    let no_system =
        "{% for m in messages %}{{ raise_exception('no') if m.role == 'system' else m.content }}{% endfor %}";
    assert!(render(no_system, None).unwrap().starts_with("Be brief.\n\nWell?<tool_call>"));
}

#[test]
fn an_agent_may_give_instructions_midway() {
    let turns = [("system", "S1"), ("system", "S2"), ("user", "U1"), ("system", "S3"), ("user", "U2")];
    let (messages, tools) = (turns.map(|(role, content)| json!({"role": role, "content": content})), tools());
    let chat = Chat { tools: Some(&tools), now_s: Some(0), ..Chat::new(&messages) };
    let render = |template: &str| Speaker::new(template, "", Markers::Spelt).0.render(&chat);
    for (_, name, template) in templates() {
        let text = render(&template).expect(name);
        assert!(turns.iter().all(|(_, content)| text.contains(content)), "{name}: {text}");
    }
    let plain = Family::named("hermes").template();
    assert!(render(&plain).unwrap().ends_with("(system)S1(system)S2(user)U1(system)S3(user)U2(assistant)"));
    let dropping = plain.replace("in messages", "in messages if m.role != 'system' or m == messages[0]");
    assert!(render(&dropping).unwrap().ends_with("(system)S1\n\nS2(user)U1\n\nS3\n\nU2(assistant)"));
}

#[test]
fn a_template_that_fails_on_the_type_null_is_not_shown_it() {
    let map = json!({"type": "object", "additionalProperties": {"type": ["null", "string"]}});
    let tools = [json!({"name": "f", "parameters": {"properties": {"map": map, "nothing": {"type": "null"}}}})];
    let template = "{{ raise_exception('no') if 'null' in tools | tojson else tools | tojson }}";
    let (prompt, _) =
        Speaker::new(template, "", Markers::Spelt).ask(None, Demands { tools: &tools, ..Demands::default() });
    assert!(prompt.contains(r#""additionalProperties": {"type": "string"}}, "nothing": {}"#), "{prompt}");
}

#[test]
fn a_special_token_that_opens_no_call_is_left_out() {
    let speaker = Speaker::of(Family::named("llama3"), Markers::Special);
    let said = |text| read(&direct(&speaker), &speaker.ids(text));
    assert_eq!(said("<|python_tag|>print(1)").text, "print(1)");
    assert_eq!(said(r#"<|python_tag|>{"name": "clock", "parameters": {}}"#).calls.len(), 1);
}

#[test]
fn python_is_read_as_python_reads_it() {
    let plan = direct(&Speaker::of(Family::named("lfm2"), Markers::Spelt));
    let text = r#"<|tool_call_start|>[book(a = '\x41\u00e9\U0001F30A\d"', b=(1, 2e3,), c={1: False}, ), clock(),]<|tool_call_end|>"#;
    let book = json!({"a": "Aé🌊\\d\"", "b": [1, 2e3], "c": {"1": false}});
    assert_eq!(parse_every_way(&plan, text).values(), [("book".into(), book), ("clock".into(), json!({}))]);
}

#[test]
fn the_schema_says_what_a_value_in_xml_is() {
    let speaker = Speaker::of(Family::named("qwen3.5"), Markers::Spelt);
    for (schema, text, value) in [
        (json!({"type": "string"}), "\n true \n", json!("\n true \n")),
        (json!({"type": "string"}), "\"a\"", json!("\"a\"")),
        (json!({"type": "string"}), "", json!("")),
        (json!({"enum": ["1", "2"]}), "1", json!("1")),
        (json!({"type": "string", "format": "date"}), "\"2020-01-01\"", json!("2020-01-01")),
        (json!({"type": "string", "format": "date"}), "2020-01-01", json!("2020-01-01")),
        (json!({"anyOf": [{"type": "string"}, {"type": "null"}]}), "12", json!("12")),
        (json!({"anyOf": [{"type": "string"}, {"type": "integer"}]}), "12", json!(12)),
        (json!({"anyOf": [{"type": "string"}, {"type": "integer"}]}), "12 knots", json!("12 knots")),
        (json!({"type": "array"}), "['a', None]", json!(["a", null])),
        (json!({"type": "integer"}), "many", json!("many")),
        (json!({"$ref": "#/properties/x"}), "1", json!("1")),
        (json!({}), "false", json!(false)),
    ] {
        let plan = speaker.plan(&[json!({"name": "f", "parameters": {"properties": {"x": schema}}})]);
        let script =
            format!("<tool_call>\n<function=f>\n<parameter=x>\n{text}\n</parameter>\n</function>\n</tool_call>");
        assert_eq!(parse_every_way(&plan, &script).values()[0].1["x"], value, "{schema}");
    }
}

#[test]
fn a_reply_is_over_after_its_one_call_and_has_none_if_none_are_allowed() {
    for family in &FAMILIES {
        let (speaker, script, tools) = (Speaker::of(family, Markers::Special), family.script(""), tools());
        let plan =
            |tool_choice, one_call| speaker.ask(None, Demands { tools: &tools, tool_choice, one_call, answer: None }).1;
        let mut parser = plan(ToolChoice::Auto, true).parser();
        assert!(parser.push(&script).calls.len() == 1 && parser.is_over(), "{}", family.name);

        let none = plan(ToolChoice::None, false);
        assert_eq!(parse(&none, [&script[..]]).calls, []);
        let has_token = !["generic", "llama3", "gpt-oss"].contains(&family.name);
        let demands = Demands { tools: &tools, tool_choice: ToolChoice::None, ..Demands::default() };
        assert_eq!(speaker.ask(None, demands).0.contains("clock"), has_token);
        assert_eq!(none.banned_token(), has_token.then(|| speaker.ids(&script)[0]));
    }
    let mut parser = direct(&Speaker::of(Family::named("functiongemma"), Markers::Spelt)).parser();
    let parts = parser.push("<start_function_call>call:clock{}<end_function_call><start_function_response>12:00");
    assert!(parser.is_over() && parts.text.is_empty());
}

#[test]
fn tools_that_cannot_be_called_are_refused() {
    let speaker = Speaker::of(Family::named("hermes"), Markers::Spelt);
    for (tools, tool_choice, words) in [
        (json!([{"type": "function"}]), ToolChoice::Auto, "has no name"),
        (json!([{"name": "two words"}]), ToolChoice::Auto, "two words cannot be called"),
        (json!([{"name": "f", "parameters": []}]), ToolChoice::Auto, "must be a JSON Schema"),
        (json!([{"name": "f"}, {"name": "f"}]), ToolChoice::Auto, "two tools"),
        (json!([{"name": "f"}]), ToolChoice::Function("g".into()), "no tool has that name"),
        (json!([]), ToolChoice::Required, "there are no tools"),
    ] {
        let tools: &[Value] = tools.as_array().unwrap();
        let plan =
            Plan::new(speaker.0.clone(), Protocol::default(), Demands { tools, tool_choice, ..Demands::default() });
        assert!(plan.is_err_and(|error| error.to_string().contains(words)), "{words}");
    }
}
