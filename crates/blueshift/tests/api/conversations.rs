//! Conversations through a template that rewrites what was said.

use blueshift::{Message, Model, Prompt, Reply};
use serde_json::json;

use crate::support::{END, KINDS, Spy, Watch, greedy, ids, tiny};

/// Like Qwen 3.5's, it opens a reply with `<think>`, and drops the reasoning of replies before the user's last question.
const TEMPLATE: &str = "\
    {% set last = namespace(question=0) %}\
    {% for turn in messages if turn.role == 'system' %}<|role|>{{ turn.content }}{{ tools | tojson }}<|end|>{% endfor %}\
    {% for turn in messages %}{% if turn.role == 'user' %}{% set last.question = loop.index %}{% endif %}{% endfor %}\
    {% for turn in messages %}{% if turn.role != 'system' %}<|role|>{{ turn.role }}:\n\
        {% if turn.role != 'assistant' %}{{ turn.content }}\
        {% elif loop.index > last.question %}<think>\n{{ turn.content }}\
        {% else %}{{ turn.content.split('</think>')[-1] | trim }}{% endif %}<|end|>\
    {% endif %}{% endfor %}\
    {% if add_generation_prompt %}<|role|>assistant:\n<think>\n{% endif %}";

const SYSTEM: &str =
    "You plan journeys by rail. Look up every train before you speak of it, and keep your answers short.";

fn prompt(messages: &[Message]) -> Prompt {
    let parameters = json!({ "type": "object", "properties": { "train": { "type": "integer" } } });
    let tool = json!({ "type": "function", "function": { "name": "look_up", "parameters": parameters } });
    Prompt::messages(messages).tools([tool]).chat_template(TEMPLATE)
}

/// Has the model say `text`, and checks what it computed of the prompt against all that it has `seen`.
fn say((model, spy): &(Model, Spy), seen: &mut Vec<Vec<u32>>, messages: &[Message], text: &str) -> Reply {
    let (prompt, script) = (prompt(messages), [model.encode(text).unwrap(), vec![END]].concat());
    let ids = model.tokenize(&prompt).unwrap().ids;
    spy.watch().script.extend(&script);
    spy.watch().steps.clear();
    let reply = model.generate(&prompt, &greedy(script.len())).unwrap();

    let common = seen.iter().map(|old| old.iter().zip(&ids).take_while(|(a, b)| a == b).count()).max().unwrap_or(0);
    let computed = spy.watch().rows_computed() - (script.len() - 1);
    assert!(computed <= ids.len() - common + 64, "{computed} of {} computed, with {common} seen", ids.len());
    assert_eq!(reply.usage.cached_tokens, ids.len() - computed);
    seen.push([ids, script].concat());
    reply
}

#[test]
fn each_turn_computes_only_what_is_new_and_an_edit_gives_the_cold_result() {
    for name in KINDS {
        println!("{name}");
        let loader = || tiny(name).context(8192).deterministic(true);
        let (spied, mut seen) = (Spy::on(loader(), Watch::default()).unwrap(), Vec::new());
        let mut messages = vec![Message::system(SYSTEM)];
        for turn in 0..20 {
            let thought = format!("Step {turn}: the timetable will tell, and nothing else will. ").repeat(1 + turn % 3);
            let (message, said) = match turn % 4 {
                0 => (Message::user(format!("When does train {turn} leave?")), format!("look_up(train={turn})")),
                1 | 2 => (Message::new("tool", format!("{{\"change to\": {turn}}}")), format!("look_up(train={turn})")),
                _ => (Message::new("tool", format!("{{\"hour\": {turn}}}")), format!("It leaves at {turn} o'clock.")),
            };
            let text = format!("{}\n</think>\n\n{said}", thought.trim());
            messages.push(message);
            say(&spied, &mut seen, &messages, &text);
            messages.push(Message::assistant(text));

            // Another conversation under the same system prompt, and a request that shares nothing.
            say(
                &spied,
                &mut seen,
                &[Message::system(SYSTEM), Message::user(format!("{turn} tickets, please."))],
                "No.",
            );
            spied.0.generate(Prompt::ids(ids(turn as u64, 100)), &greedy(3)).unwrap();
        }

        messages.pop();
        messages[17] = Message::user("When does the night train leave?");
        let [warm, cold] = [spied.0, loader().load().unwrap()]
            .map(|model| model.generate(prompt(&messages), &greedy(4).logprobs(usize::MAX)).unwrap());
        assert!(warm.usage.cached_tokens > 300 && cold.usage.cached_tokens == 0, "{:?}", warm.usage);
        assert_eq!(warm.logprobs, cold.logprobs);
    }
}
