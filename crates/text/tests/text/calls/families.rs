//! For each format a small template, and the same two calls as its models write them.

use serde_json::{Value, json};

pub struct Family {
    pub name: &'static str,
    /// The publishers' own templates, as `BLUESHIFT_TEST_TEMPLATES` may have them.
    pub published: &'static [&'static str],
    /// What a template writes for the calls in `m`, and for the tools.
    calls: &'static str,
    tools: &'static str,
    /// Its tokens, for a vocabulary that has them.
    pub markers: &'static str,
    /// `NOTE` stands for a string.
    script: &'static str,
    quote: fn(&str) -> String,
}

impl Family {
    pub fn named(name: &str) -> &'static Self {
        FAMILIES.iter().find(|family| family.name == name).unwrap()
    }

    pub fn template(&self) -> String {
        let Self { calls, tools, .. } = self;
        format!(
            "{{% if tools %}}{tools}{{% endif %}}{{% for m in messages %}}({{{{ m.role }}}}){{{{ m.content + '' }}}}\
             {{% if m.tool_calls %}}{calls}{{% endif %}}{{% endfor %}}(assistant)"
        )
    }

    pub fn script(&self, note: &str) -> String {
        self.script.replace("NOTE", &(self.quote)(note))
    }
}

pub fn tools() -> Vec<Value> {
    let properties = json!({
        "port": {"type": "string"},
        "berth": {"type": "string", "description": "Its number, as text"},
        "days": {"type": "integer", "minimum": 1},
        "draught": {"type": "number"},
        "tidal": {"type": "boolean"},
        "pilot": {"type": ["string", "null"]},
        "cargo": {"type": "array", "items": {"enum": ["tea", "salt"]}},
        "ship": {"$ref": "#/$defs/Ship"},
    });
    let ship = json!({"type": "object", "properties": {"masts": {"type": "integer"}, "name": {"type": "string"}}});
    let book =
        json!({"type": "object", "properties": properties, "required": ["days", "port"], "$defs": {"Ship": ship}});
    let log = json!({"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]});
    let functions = [
        json!({"name": "book", "description": "Books a berth.", "parameters": book}),
        json!({"name": "book_log", "parameters": log}),
        json!({"name": "clock"}),
    ];
    functions.map(|function| json!({"type": "function", "function": function})).into()
}

/// What each script says.
pub fn calls(note: &str) -> Vec<(String, Value)> {
    let book = json!({
        "berth": "12", "cargo": ["tea", "salt"], "days": 2, "draught": -1.5, "pilot": null, "port": "Tromsø 🌊",
        "ship": {"masts": 3, "name": "Fram"}, "tidal": true,
    });
    vec![("book".into(), book), ("book_log".into(), json!({"note": note}))]
}

macro_rules! around_json {
    ($before:literal, $between:literal, $after:literal) => {
        concat!(
            $before,
            r#"{"berth": "12", "cargo": ["tea", "salt"], "days": 2, "draught": -1.5, "pilot": null, "#,
            r#""port": "Tromsø 🌊", "ship": {"masts": 3, "name": "Fram"}, "tidal": true}"#,
            $between,
            r#"{"note": NOTE}"#,
            $after
        )
    };
}

const HERMES: Family = Family {
    name: "hermes",
    published: &[
        "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
        "Qwen-Qwen2.5-7B-Instruct",
        "Qwen-Qwen3-0.6B",
        "Qwen-QwQ-32B",
    ],
    calls: "{% for c in m.tool_calls %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>\n{% endfor %}",
    tools: "{{ tools | tojson }}",
    markers: "<tool_call> </tool_call> <tool_response>",
    script: around_json!(
        "<tool_call>\n{\"name\": \"book\", \"arguments\": ",
        "}\n</tool_call>\n<tool_call>\n{\"name\": \"book_log\", \"arguments\": ",
        "}\n</tool_call>"
    ),
    quote: |text| Value::from(text).to_string(),
};

const DEEPSEEK: &str =
    "<｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> <｜tool▁call▁begin｜> <｜tool▁call▁end｜> <｜tool▁sep｜>";

pub const FAMILIES: [Family; 12] = [
    HERMES,
    Family {
        name: "generic",
        published: &["google-gemma-2-2b-it", "microsoft-Phi-3.5-mini-instruct"],
        calls: "",
        tools: "",
        markers: "",
        ..HERMES
    },
    Family {
        name: "qwen3.5",
        published: &["Qwen3.5-4B", "Qwen3-Coder"],
        calls: "{% for c in m.tool_calls %}<tool_call>\n<function={{ c.function.name }}>\n\
            {% for k, v in c.function.arguments | items %}<parameter={{ k }}>\n\
            {{ v | tojson if v is iterable and v is not string else v }}\n</parameter>\n{% endfor %}\
            </function>\n</tool_call>\n{% endfor %}",
        script: "<tool_call>\n<function=book>\n<parameter=berth>\n12\n</parameter>\n\
            <parameter=cargo>\n[\"tea\", \"salt\"]\n</parameter>\n<parameter=days>\n2\n</parameter>\n\
            <parameter=draught>\n-1.5\n</parameter>\n<parameter=pilot>\nNone\n</parameter>\n\
            <parameter=port>\nTromsø 🌊\n</parameter>\n<parameter=ship>\n{\"masts\": 3, \"name\": \"Fram\"}\n</parameter>\n\
            <parameter=tidal>\nTrue\n</parameter>\n</function>\n</tool_call>\n\
            <tool_call>\n<function=book_log>\n<parameter=note>\nNOTE\n</parameter>\n</function>\n</tool_call>",
        quote: |text| text.into(),
        ..HERMES
    },
    Family {
        name: "llama3",
        published: &["meta-llama-Llama-3.1-8B-Instruct", "meta-llama-Llama-3.2-3B-Instruct"],
        calls: "{# <|start_header_id|>ipython #}{% set f = m.tool_calls[0].function %}\
            {{ {'name': f.name, 'parameters': f.arguments} | tojson }}",
        markers: "<|python_tag|> <|eom_id|>",
        script: around_json!(
            "{\"name\": \"book\", \"parameters\": ",
            "}; {\"name\": \"book_log\", \"parameters\": ",
            "}"
        ),
        ..HERMES
    },
    Family {
        name: "mistral-list",
        published: &["mistralai-Mistral-Nemo-Instruct-2407"],
        calls: "[TOOL_CALLS]{{ m.tool_calls | map(attribute='function') | list | tojson }}\
            {% for c in m.tool_calls if c.id | length != 9 %}{{ raise_exception('an id') }}{% endfor %}",
        markers: "[TOOL_CALLS]",
        script: around_json!(
            "[TOOL_CALLS][{\"name\": \"book\", \"arguments\": ",
            ", \"id\": \"a1B2c3D4e\"}, {\"name\": \"book_log\", \"arguments\": ",
            "}]"
        ),
        ..HERMES
    },
    Family {
        name: "mistral",
        published: &["Mistral-Small-3.2-24B-Instruct-2506", "mistralai-Ministral-3-14B-Reasoning-2512"],
        calls: "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}\
            {% endfor %}",
        markers: "[TOOL_CALLS] [ARGS] [CALL_ID]",
        script: around_json!("[TOOL_CALLS]book[ARGS]", "[TOOL_CALLS]book_log[CALL_ID]a1B2c3D4e[ARGS]", ""),
        ..HERMES
    },
    Family {
        name: "functiongemma",
        published: &["google-functiongemma-270m-it"],
        calls: "{% macro w(v) %}{% if v is string %}<escape>{{ v }}<escape>{% elif v is mapping %}{{ '{' }}\
            {% for k in v %}{{ k }}:{{ w(v[k]) }}{{ '' if loop.last else ',' }}{% endfor %}}{% elif v is sequence %}[\
            {% for i in v %}{{ w(i) }}{{ '' if loop.last else ',' }}{% endfor %}]{% else %}{{ v | tojson }}{% endif %}\
            {% endmacro %}{% for c in m.tool_calls %}<start_function_call>call:{{ c.function.name }}\
            {{ w(c.function.arguments) }}<end_function_call>{% endfor %}",
        markers: "<start_function_call> <end_function_call> <start_function_response> <escape>",
        script: "<start_function_call>call:book{berth:<escape>12<escape>,cargo:[<escape>tea<escape>,<escape>salt<escape>],\
            days:2,draught:-1.5,pilot:None,port:<escape>Tromsø 🌊<escape>,ship:{masts:3,name:<escape>Fram<escape>},\
            tidal:true}<end_function_call><start_function_call>call:book_log{note:NOTE}<end_function_call>",
        quote: |text| format!("<escape>{text}<escape>"),
        ..HERMES
    },
    Family {
        name: "lfm2",
        published: &["LFM2-8B-A1B", "LFM2.5-Instruct"],
        calls: "",
        tools: "<|im_start|>List of tools: {{ tools | tojson }}",
        markers: "<|tool_call_start|> <|tool_call_end|>",
        script: "<|tool_call_start|>[book(berth=\"12\", cargo=['tea', \"salt\"], days=2, draught=-1.5, pilot=None, \
            port='Tromsø 🌊', ship={'masts': 3, \"name\": 'Fram'}, tidal=True), book_log(note=NOTE)]<|tool_call_end|>",
        quote: |text| format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n")),
    },
    Family {
        name: "deepseek-v3",
        published: &["deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"],
        // It can only join text.
        calls: "<｜tool▁calls▁begin｜>{% for c in m.tool_calls %}<｜tool▁call▁begin｜>function<｜tool▁sep｜>\
            {{ c.function.name + '\n```json\n' + c.function.arguments }}\n```<｜tool▁call▁end｜>{% endfor %}<｜tool▁calls▁end｜>",
        tools: "",
        markers: DEEPSEEK,
        script: around_json!(
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>book\n```json\n",
            "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>book_log\n```json\n",
            "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
        ),
        ..HERMES
    },
    Family {
        name: "deepseek-v3.1",
        published: &["deepseek-ai-DeepSeek-V3.1"],
        calls: "<｜tool▁calls▁begin｜>{% for c in m.tool_calls %}<｜tool▁call▁begin｜>{{ c.function.name }}<｜tool▁sep｜>\
            {{ c.function.arguments | tojson }}<｜tool▁call▁end｜>{% endfor %}<｜tool▁calls▁end｜>",
        tools: "",
        markers: DEEPSEEK,
        script: around_json!(
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>book<｜tool▁sep｜>",
            "<｜tool▁call▁end｜><｜tool▁call▁begin｜>book_log<｜tool▁sep｜>",
            "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
        ),
        ..HERMES
    },
    Family {
        name: "kimi",
        published: &["moonshotai-Kimi-K2"],
        calls: "<|tool_calls_section_begin|>{% for c in m.tool_calls %}<|tool_call_begin|>functions.{{ c.function.name }}:0\
            <|tool_call_argument_begin|>{{ c.function.arguments | tojson }}<|tool_call_end|>{% endfor %}\
            <|tool_calls_section_end|>",
        markers: "<|tool_calls_section_begin|> <|tool_calls_section_end|> <|tool_call_begin|> <|tool_call_end|> \
            <|tool_call_argument_begin|>",
        script: around_json!(
            "<|tool_calls_section_begin|><|tool_call_begin|>functions.book:0<|tool_call_argument_begin|>",
            "<|tool_call_end|><|tool_call_begin|>functions.book_log:1<|tool_call_argument_begin|>",
            "<|tool_call_end|><|tool_calls_section_end|>"
        ),
        ..HERMES
    },
    Family {
        name: "gpt-oss",
        published: &["openai-gpt-oss-120b"],
        calls: "{% set f = m.tool_calls[0].function %} to=functions.{{ f.name }}<|channel|>commentary json<|message|>\
            {{ f.arguments | tojson }}<|call|>",
        // It cannot do without a description.
        tools: "{% for t in tools %}{{ t.function.name + t.function.description }}{% endfor %}",
        markers: "<|start|> <|channel|> <|constrain|> <|message|> <|call|> <|end|>",
        script: around_json!(
            "<|channel|>commentary to=functions.book <|constrain|>json<|message|>",
            "<|call|><|start|>assistant to=functions.book_log<|channel|>commentary json<|message|>",
            "<|call|>"
        ),
        ..HERMES
    },
];
