//! Templates and tokenizers that would take all time or memory, and long texts, which must not.

use blueshift_text::{Chat, Result};
use serde_json::{Value, json};

use crate::{both_formats, from_files, recorded};

const STEPS: &str = "steps";
const DEEP: &str = "nested more than 128";
const STORED: &str = "cannot be stored";

fn render(source: &str, messages: &[Value]) -> Result<String> {
    let tokenizer = from_files(&recorded("gpt-2", "files")).unwrap().unwrap();
    tokenizer.render(&Chat { template: Some(source), now_s: Some(0), ..Chat::new(messages) })
}

#[track_caller]
fn assert_refused(source: &str, cause: &str) {
    let Err(error) = render(source, &[json!({"role": "user", "content": "Hi"})]) else { panic!("{source:.400} ran") };
    let message = error.to_string();
    assert!(message.contains(cause) && message.len() < 2000, "{source:.400}: {message:.400}");
}

#[test]
fn a_template_cannot_run_for_ever() {
    assert_refused("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", STEPS);
    assert_refused("{{ range(10**10) | length }}", "too many elements");
    assert_refused("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion");
    assert_refused("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recursion");
    assert_refused("{% for a in [1] %}{{ loop.cycle() }}{% endfor %}", "malformed");
    // Each of these is one instruction.
    for work in [
        "s == t",
        "[s] < [t]",
        "s in [t]",
        "s[-1]",
        "s.999999",
        "s[1:2]",
        "{s: 1}",
        "{}[s]",
        "s is eq t",
        "1 is in l",
        "s is lower",
        "l.count(s)",
        "l | select('eq', t)",
        "l | sort",
        "s.strip(s)",
        "strftime_now(s)",
    ] {
        let values = "{% set s = 'x' * 10**6 %}{% set t = s ~ '' %}{% set l = [s, t] %}";
        assert_refused(&format!("{values}{{% for i in range(999) %}}{{% set x = {work} %}}{{% endfor %}}"), STEPS);
    }
}

#[test]
fn a_value_cannot_grow_from_turn_to_turn() {
    for (first, next, cause) in [
        ("'x'", "n.x ~ n.x", STEPS),
        ("'x'", "n.x + n.x", STEPS),
        ("'x'", "n.x.replace('x', 'xx')", STEPS),
        ("'x'", "'%s%s' % (n.x, n.x)", STEPS),
        ("[1]", "n.x + n.x", STEPS),
        ("[1]", "n.x * 2", STEPS),
        ("[]", "[n.x, n.x]", STEPS),
        ("[]", "dict(a=n.x, b=n.x)", STEPS),
        ("[]", "[n.x]", DEEP),
        ("[]", "n.x,", DEEP),
        ("[]", "{'a': n.x}", DEEP),
        ("[1]", "n.x | batch(1)", DEEP),
        ("[]", "n", STORED),
        ("[]", "loop", STORED),
        ("[]", "namespace(x=n.x)", STORED),
        ("[]", "loop.changed(loop)", STORED),
        ("[]", "joiner(n.x)", "not a string"),
    ] {
        let turns = format!("{{% for i in range(99999) %}}{{% set n.x = {next} %}}{{% endfor %}}");
        assert_refused(&format!("{{% set n = namespace(x={first}) %}}{turns}"), cause);
    }
    for (next, cause) in [("x + x", STEPS), ("x, x", STEPS), ("[x]", DEEP)] {
        assert_refused(&format!("{{% set x = [1] %}}{}", format!("{{% set x = {next} %}}").repeat(200)), cause);
    }
    assert_refused("{% set n = namespace() %}{% set n.x | default(n, true) %}{% endset %}", STORED);
}

#[test]
fn one_operation_cannot_take_all_memory() {
    for (work, cause) in [
        ("'x' * 10**10", STEPS),
        ("[1] * 10**8", STEPS),
        ("(1,) * 10**8", STEPS),
        ("l | join", STEPS),
        ("''.join(l)", STEPS),
        ("range(99999) | join(s)", STEPS),
        ("s | replace('x', s)", STEPS),
        ("s.replace('', s)", STEPS),
        ("s | replace('x', l)", STEPS),
        ("(s * 40).split('x')", STEPS),
        ("('\n' * 10**7).splitlines()", STEPS),
        ("('\n' * 10**7) | indent(99, blank=true)", STEPS),
        ("'' | center(2 * 10**9)", STEPS),
        ("'%9999999999d' % 1", STEPS),
        ("'%.9999999999f' | format(1.5)", STEPS),
        ("('%(a)s' * 9999) | format({'a': s})", STEPS),
        ("'{:9999999999}'.format(1)", STEPS),
        ("('{0}' * 9999).format(s)", STEPS),
        ("[1] | batch(10**10, 0)", STEPS),
        ("[1] | slice(10**10)", STEPS),
        ("(['x' * 99] * 99999) | sum(start='')", STEPS),
        ("l | pprint", STEPS),
        ("l in 'x'", STEPS),
        ("'x' is startingwith l", STEPS),
        ("l | tojson", "comes to more than"),
        ("[[1]] | tojson(indent=s)", "too long"),
        ("[1] | zip([1])", "unknown"),
        ("debug(l)", "unknown"),
        ("raise_exception(s)", "refuses"),
        ("s * 2", "writes more than"),
    ] {
        assert_refused(&format!("{{% set s = 'x' * 10**6 %}}{{% set l = [s] * 99999 %}}{{{{ {work} }}}}"), cause);
    }
    assert_refused(&format!("{{% for i in range(99999) %}}{}{{% endfor %}}", "x".repeat(99_999)), STEPS);
}

#[test]
fn no_source_overflows_the_stack() {
    let messages = [json!({"role": "user", "content": "Hi"})];
    for (link, end) in [("not ", "x"), ("-", "1"), ("1 + ", "1"), ("x if x else ", "1"), ("[", ""), ("(", "")] {
        assert_refused(&format!("{{{{ {}{end} }}}}", link.repeat(20_000)), "more than 500 tokens");
    }
    for link in [".a", "|string", "[0]", "()", " is none"] {
        assert_refused(&format!("{{{{ x{} }}}}", link.repeat(20_000)), "more than 500 tokens");
    }
    assert_refused(&format!("{{% set {}", "(".repeat(20_000)), "more than 500 tokens");
    assert_refused(&"{% if x %}".repeat(20_000), "recursion");
    let choices = |count| format!("{{% if x %}}{}{{% else %}}last{{% endif %}}", "{% elif x %}".repeat(count));
    assert_refused(&choices(20_000), "`elif`");
    assert_refused(&"x".repeat(300_000), "256 KiB");

    assert_eq!(render(&choices(500), &messages).unwrap(), "last");
    assert_eq!(render(&format!("{{{{ {}x }}}}", "not ".repeat(499)), &messages).unwrap(), "True");
    assert_eq!(render(&format!("{{{{ {}1 }}}}", "1 + ".repeat(249)), &messages).unwrap(), "250");
    assert_eq!(render(&format!("{{{{ [{}] | length }}}}", "1, ".repeat(9999)), &messages).unwrap(), "9999");
}

#[test]
fn a_long_conversation_renders() {
    // It gathers its output, and looks at all later messages for every third.
    let source = "{% set rest = messages[1:] %}{% set n = namespace(out='', later=0) %}{% for m in rest %}\
        {% if loop.index is divisibleby 3 %}{% for i in range(loop.index, rest | length) %}\
        {% if rest[i].role == 'user' %}{% set n.later = n.later + 1 %}{% endif %}{% endfor %}{% endif %}\
        {% set n.out = n.out + '<' + m.content | trim + '>' %}{% endfor %}{{ n.out }}";
    for (turns, content) in [(1000, "word ".repeat(20) + "end"), (1, "x".repeat(10_000_000))] {
        let turn = |at: usize| json!({"role": (["user", "assistant"][at % 2]), "content": content});
        let text = render(source, &Vec::from_iter((0..=turns).map(turn))).unwrap();
        assert!(text == format!("<{content}>").repeat(turns), "{turns} turns");
    }
}

#[test]
fn a_million_spaces_leave_the_last_to_the_next_word() {
    let [folder, _] = both_formats("gpt-2");
    let [_, gguf] = both_formats("llama-bpe");
    for (tokenizer, spaces) in [(&folder, 128), (&folder, 129), (&gguf, 130), (&gguf, 257), (&folder, 1_000_100)] {
        let words = [" ".repeat(spaces - 1), " the".into(), "  ".into(), " star".into()];
        let expected: Vec<_> = words.iter().flat_map(|word| tokenizer.encode(word, false).unwrap()).collect();
        assert!(tokenizer.encode(&words.concat(), false).unwrap() == expected, "{spaces}");
    }
}

#[test]
fn a_tokenizers_steps_cannot_blow_a_text_up() {
    let replace = |content: &str| json!({"type": "Replace", "pattern": {"String": "é"}, "content": content});
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    for (key, step, cause) in [
        ("normalizer", json!({"normalizers": vec![replace("éé"); 60]}), "32 times longer"),
        ("pre_tokenizer", json!({"type": "Sequence", "pretokenizers": vec![bytes; 60]}), "32 times longer"),
        ("normalizer", replace(&"é".repeat(99)), "longer than 64 bytes"),
        (
            "normalizer",
            json!({"normalizers": vec![json!({"normalizers": vec![replace(""); 20]}); 20]}),
            "more than 256",
        ),
    ] {
        let mut files = recorded("gpt-2", "files");
        files["tokenizer.json"][key] = step;
        let message = from_files(&files).and_then(|own| own.unwrap().encode("é", false)).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
