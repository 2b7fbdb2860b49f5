//! Calls under their guides.

use blueshift_text::{Demands, Edges, Grammar, Guide, Plan, Result, ToolChoice, guide_maker};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    NOTE,
    families::{FAMILIES, Family, tools},
    support::{MARKERS, Markers, Speaker, read},
};

const END: u32 = 2;

impl Speaker {
    pub fn guide(&self, plan: &Plan) -> Result<Box<dyn Guide>> {
        let edges = Edges { strips_space: self.0.strips_space(), end_tokens: vec![END] };
        Ok(plan.guide(&guide_maker(self.0.token_bytes(2000))?, &edges)?.unwrap())
    }

    /// Whether a reply may be just this.
    pub fn takes(&self, plan: &Plan, text: &str) -> bool {
        let mut guide = self.guide(plan).unwrap();
        let allows = |guide: &mut dyn Guide, id| allowed(guide).is_none_or(|ids| ids.contains(&id));
        let all =
            self.ids(text).into_iter().all(|id| !guide.is_done() && allows(&mut *guide, id) && guide.push(id).is_ok());
        all && (guide.is_done() || allows(&mut *guide, END))
    }

    fn choosing(&self, tools: &[Value], tool_choice: ToolChoice) -> Plan {
        self.ask(Some(false), Demands { tools, tool_choice, ..Demands::default() }).1
    }
}

fn allowed(guide: &mut dyn Guide) -> Option<Vec<u32>> {
    let mask = guide.mask().unwrap()?;
    Some((0..32 * mask.len() as u32).filter(|id| mask[*id as usize / 32] >> (id % 32) & 1 == 1).collect())
}

#[test]
fn a_call_that_opens_or_is_required_is_held_to_its_schema() {
    for (family, kind) in FAMILIES.iter().flat_map(|family| MARKERS.map(|kind| (family, kind))) {
        let speaker = Speaker::of(family, kind);
        let script = family.script(&NOTE.replace("</tool_call>", ""));
        for choice in [ToolChoice::Auto, ToolChoice::Required] {
            println!("{} with {kind:?} and {choice:?}", family.name);
            let plan = speaker.choosing(&tools(), choice.clone());
            assert!(speaker.takes(&plan, &script));
            for (right, wrong) in
                [("book_log", "look"), ("salt", "rum"), ("-1.5", "deep"), ("days", "day"), ("tidal", "days")]
            {
                assert!(!speaker.takes(&plan, &script.replace(right, wrong)), "{wrong}");
            }
            assert!(!speaker.takes(&plan, script.split("Fram").next().unwrap()));
            assert_eq!(speaker.takes(&plan, "No."), choice == ToolChoice::Auto);
            assert_eq!(allowed(&mut *speaker.guide(&plan).unwrap()).is_none(), choice == ToolChoice::Auto);
        }
        assert!(!speaker.takes(&speaker.choosing(&tools(), ToolChoice::Function("book".into())), &script));
    }
}

#[test]
fn after_a_call_a_model_is_free_and_its_next_call_is_guided_too() {
    let call = |name| format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {{}}}}\n</tool_call>");
    let [right, wrong] = ["clock", "bell"].map(|name| format!("{}\nAnd:\n{}", call("clock"), call(name)));
    let speaker = Speaker::of(Family::named("hermes"), Markers::Added);
    let plan = speaker.plan(&tools());
    assert!(speaker.takes(&plan, &right) && !speaker.takes(&plan, &wrong));

    // Where the reply is only calls, or the model knows no format and would make up a result, text ends it.
    let generic = Speaker::of(Family::named("generic"), Markers::Spelt);
    for plan in [speaker.choosing(&tools(), ToolChoice::Required), generic.plan(&tools())] {
        let mut parser = plan.parser();
        let parts = parser.push(&right);
        assert!(parser.is_over() && parts.calls.len() == 1 && parts.text.is_empty());
    }
}

#[test]
fn an_empty_string_in_xml_needs_no_line() {
    let speaker = Speaker::of(Family::named("qwen3.5"), Markers::Added);
    let plan = speaker.choosing(&tools(), ToolChoice::Required);
    for line in ["", "\n"] {
        let text = format!(
            "<tool_call>\n<function=book_log>\n<parameter=note>\n{line}</parameter>\n</function>\n</tool_call>"
        );
        assert!(speaker.takes(&plan, &text), "{text}");
        assert_eq!(read(&plan, &speaker.ids(&text)).values()[0].1, json!({"note": ""}));
    }
}

#[test]
fn a_guide_wakes_inside_a_token() {
    let family = Family::named("hermes");
    let speaker = Speaker::new(&family.template(), ">{\" >!", Markers::Added);
    let plan = speaker.plan(&tools());
    assert!(speaker.takes(&plan, "<tool_call>{\"name\": \"clock\", \"arguments\": {}}</tool_call>"));
    assert!(!speaker.takes(&plan, "<tool_call>{\"name\": \"bell\", \"arguments\": {}}</tool_call>"));
    assert!(speaker.takes(&plan, "<tool_call>! No call begins like that."));
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    item: String,
    count: u8,
    code: Option<String>,
    #[serde(rename = "gift wrap")]
    gift: Option<Vec<bool>>,
    size: Option<Value>,
    then: Option<Box<Order>>,
}

impl Order {
    fn tool() -> Value {
        let properties = json!({
            "item": {"type": "string", "minLength": 2, "maxLength": 5},
            "count": {"type": "integer", "minimum": 3, "maximum": 200},
            "code": {"type": "string", "pattern": "^[A-C]{2}$"},
            "gift wrap": {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 3},
            "size": {"enum": ["it's", 7, null]},
            "then": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        });
        json!({"name": "order", "description": "", "parameters": {"type": "object", "properties": properties, "required": ["item", "count"]}})
    }

    fn is_valid(&self) -> bool {
        (2..=5).contains(&self.item.chars().count())
            && (3..=200).contains(&self.count)
            && self.code.as_ref().is_none_or(|code| code.len() == 2 && code.chars().all(|c| "ABC".contains(c)))
            && self.gift.as_ref().is_none_or(|gift| (1..=3).contains(&gift.len()))
            && self.size.as_ref().is_none_or(|size| *size == "it's" || *size == 7)
            && self.then.as_ref().is_none_or(|then| then.is_valid())
    }
}

#[test]
fn random_ways_through_the_masks_are_valid_calls() {
    let mut state = 1_u64;
    for (family, vocabulary, kind) in FAMILIES.iter().flat_map(|family| {
        [(family, "gpt-2", Markers::Spelt), (family, "gpt-2", Markers::Special), (family, "llama-2", Markers::Added)]
    }) {
        let speaker = Speaker::with_vocabulary(vocabulary, &family.template(), family.markers, kind);
        let tools = [json!({"type": "function", "function": Order::tool()})];
        let plan = speaker.choosing(&tools, ToolChoice::Required);
        for _ in 0..6 {
            let (mut guide, mut ids) = (speaker.guide(&plan).unwrap(), Vec::new());
            while let Some(choices) = allowed(&mut *guide).filter(|_| ids.last() != Some(&END)) {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                let ends = choices.contains(&END) && state >> 63 == 1;
                ids.push(if ends { END } else { choices[(state >> 33) as usize % choices.len()] });
                guide.push(ids[ids.len() - 1]).unwrap();
            }
            let (said, text) = (read(&plan, &ids), speaker.0.decode(&ids, Default::default()));
            assert!(!said.calls.is_empty() && said.text.is_empty(), "{text}: {said:?}");
            for (name, arguments) in &said.calls {
                let order = serde_json::from_str::<Order>(arguments);
                assert!(name == "order" && order.is_ok_and(|order| order.is_valid()), "{text}: {arguments}");
            }
        }
    }
}

#[test]
fn what_cannot_be_enforced_is_left_to_the_model_unless_it_must_call() {
    let odd = json!({
        "type": "object",
        "properties": {
            "tags": {"type": "array", "items": {"type": "integer"}, "uniqueItems": true},
            "link": {"$ref": "https://example.com/schema"},
            "never": {"enum": []},
            "old": {"type": "integer", "minimum": 9, "maximum": 1},
        },
        "additionalProperties": {"type": "boolean"},
    });
    let tools = [json!({"name": "f", "parameters": odd})];
    let speaker = Speaker::of(Family::named("lfm2"), Markers::Special);
    let takes = |tools: &[Value], call| {
        speaker.takes(&speaker.plan(tools), &format!("<|tool_call_start|>[{call}]<|tool_call_end|>"))
    };
    assert!(takes(&tools, "f(tags=[1, 1], link={'a': [None]}, old=5, other=True)"));
    assert!(!takes(&tools, "f(tags=['a'])") && !takes(&tools, "f(other=1)") && !takes(&tools, "f(tags=True)"));
    let error = speaker.guide(&speaker.choosing(&tools, ToolChoice::Required)).err().unwrap().to_string();
    assert!(error.contains("in the tool f") && error.contains("uniqueItems"), "{error}");

    // Too large for any grammar, but for their names.
    let values = Vec::from_iter((0..30_000).map(|number| number.to_string()));
    let huge = [json!({"name": "f", "parameters": {"properties": {"x": {"enum": values}}}})];
    assert!(takes(&huge, "f(y=1)") && !takes(&huge, "g(y=1)"));
}

#[test]
fn with_a_constraint_a_reply_is_calls_or_an_answer_that_fits() {
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}, "additionalProperties": false});
    for name in ["hermes", "llama3"] {
        let (family, tools) = (Family::named(name), tools());
        let speaker = Speaker::of(family, Markers::Added);
        let answer = Some(Grammar::JsonSchema(schema.clone()));
        let (_, plan) = speaker.ask(None, Demands { tools: &tools, answer, ..Demands::default() });
        let text = r#"{"name": "<tool_call>{\"name\": \"clock\"}"}"#;
        assert!(speaker.takes(&plan, &family.script("")) && speaker.takes(&plan, text) && !speaker.takes(&plan, "No."));
        assert_eq!(read(&plan, &speaker.ids(text)).text, text);
    }
}
