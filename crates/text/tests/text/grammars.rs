//! Guides. What a schema allows is taken from JSON Schema's specification, and what a pattern does from its syntax.

use std::sync::{Arc, LazyLock};

use blueshift_text::{DecodeOptions, Edges, Grammar, Guide, GuideMaker, Tokenizer, guide_maker};
use serde_json::{Value, json};

use crate::both_formats;

/// Beyond the tokenizer's own, as in a padded embedding.
const END: u32 = 1000;

struct Bench {
    tokenizer: Tokenizer,
    maker: Arc<dyn GuideMaker>,
    edges: Edges,
}

static BYTES: LazyLock<Bench> = LazyLock::new(|| Bench::new("gpt-2", false));

fn allowed(guide: &mut dyn Guide) -> Vec<u32> {
    let mask = guide.mask().unwrap().unwrap();
    (0..32 * mask.len() as u32).filter(|id| mask[*id as usize / 32] >> (id % 32) & 1 == 1).collect()
}

impl Bench {
    fn new(name: &str, continuation: bool) -> Self {
        let [tokenizer, _] = both_formats(name);
        let edges = Edges { strips_space: !continuation && tokenizer.strips_space(), end_tokens: vec![END] };
        Self { maker: guide_maker(tokenizer.token_bytes(2000)).unwrap(), tokenizer, edges }
    }

    fn takes(&self, grammar: &Grammar, ids: &[u32]) -> bool {
        let mut guide = self.maker.guide(grammar, &self.edges).unwrap();
        let all = ids.iter().all(|id| !guide.is_done() && allowed(&mut *guide).contains(id) && guide.push(*id).is_ok());
        all && (guide.is_done() || allowed(&mut *guide).contains(&END))
    }

    #[track_caller]
    fn check(&self, grammar: &Grammar, good: &[&str], bad: &[&str]) {
        let nested = Grammar::Lark(format!("start: inner\ninner: {}", grammar.to_lark()));
        for (text, fits) in good.iter().map(|text| (text, true)).chain(bad.iter().map(|text| (text, false))) {
            let ids = self.tokenizer.encode(text, false).unwrap();
            assert_eq!([grammar, &nested].map(|grammar| self.takes(grammar, &ids)), [fits; 2], "{text} in {grammar:?}");
        }
    }

    #[track_caller]
    fn refuses(&self, grammar: Grammar, words: &str) {
        let Err(error) = self.maker.guide(&grammar, &self.edges) else { panic!("no error about {words:?}") };
        let message = error.to_string();
        assert!(message.contains(words) && message.len() < 1000 && !message.contains('\n'), "{message}");
    }
}

#[track_caller]
fn check(schema: Value, good: &[&str], bad: &[&str]) {
    BYTES.check(&Grammar::JsonSchema(schema), good, bad);
}

#[track_caller]
fn refuses(schema: Value, words: &str) {
    BYTES.refuses(Grammar::JsonSchema(schema), words);
}

#[test]
fn every_way_through_the_masks_decodes_to_a_match_in_each_kind_of_vocabulary() {
    let texts = ["the star", " the", "  é🌌", "star"];
    let grammar = Grammar::Regex(texts.join("|"));
    for (name, continuation) in [("gpt-2", false), ("gemma", false), ("llama-2", false), ("llama-2", true)] {
        let bench = Bench::new(name, continuation);
        let (mut paths, mut met) = (vec![vec![]], Vec::new());
        while let Some(path) = paths.pop() {
            let mut guide = bench.maker.guide(&grammar, &bench.edges).unwrap();
            path.iter().for_each(|&id| guide.push(id).unwrap());
            if guide.is_done() {
                met.push(bench.tokenizer.decode(&path, DecodeOptions { skip_special: false, continuation }));
                continue;
            }
            // A byte's own token doubles the ways at each letter.
            let next = allowed(&mut *guide).into_iter().rev().take(if path.len() < 3 { 99 } else { 1 });
            paths.extend(next.map(|id| [&path[..], &[id]].concat()));
        }
        met.sort();
        met.dedup();
        assert_eq!(met, ["  é🌌", " the", "star", "the star"], "{name}");
    }
    // SentencePiece's own spelling has a space in front.
    Bench::new("llama-2", false).check(&grammar, &texts, &[" star", "the"]);
}

#[test]
fn a_reply_may_end_only_where_it_is_whole_and_special_tokens_come_only_by_name() {
    let Bench { tokenizer, maker, .. } = &*BYTES;
    let (special, [a, b]) = (tokenizer.end_tokens()[0], ["a", "b"].map(|text| tokenizer.token_id(text).unwrap()));
    let edges = Edges { strips_space: false, end_tokens: vec![special, b, END] };
    let mut guide = maker.guide(&Grammar::Regex("[ab]+".into()), &edges).unwrap();
    assert!(edges.end_tokens.iter().all(|id| !allowed(&mut *guide).contains(id)));
    guide.push(a).unwrap();
    assert!(edges.end_tokens.iter().all(|id| allowed(&mut *guide).contains(id)) && !guide.is_done());
    guide.push(b).unwrap();
    assert!(guide.is_done());
    assert!(maker.guide(&Grammar::Regex("b".into()), &edges).is_err_and(|e| e.to_string().contains("stop token")));

    assert!(!BYTES.takes(&Grammar::Regex("(?s).*".into()), &[a, special]));
    let marked = Grammar::Lark(format!("start: /a*/ <[{special}]> %json {{\"type\": \"null\"}}"));
    let null = tokenizer.encode("null", false).unwrap();
    assert!(
        BYTES.takes(&marked, &[&[a, special], &null[..]].concat())
            && !BYTES.takes(&marked, &[&[a], &null[..]].concat())
    );
}

#[test]
fn whitespace_is_bounded_and_nothing_follows_the_value() {
    let deep = format!("{{\n{}\"a\": 1}}", " ".repeat(41));
    let bad = ["{} ", "{}\n", "{\n\n}", "{  }", &deep, "[]", "{\"a\": 1,}", "{\"a\": \"\n\"}"];
    check(json!({"type": "object"}), &["{}", "{\"a\":[1, \"\\u00e9\"]}", "{\n  \"a\": {\n\t\"é\": null\n  }\n}"], &bad);
    let mut guide = BYTES.maker.guide(&Grammar::JsonSchema(json!({"type": "object"})), &BYTES.edges).unwrap();
    BYTES.tokenizer.encode("{ }", false).unwrap().into_iter().for_each(|id| guide.push(id).unwrap());
    assert!(guide.is_done());
}

#[test]
fn references_unions_and_older_drafts_keep_their_meaning() {
    let tree = json!({"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"$ref": "#/$defs/a~1b%20c"}]},
        "$defs": {"a/b c": {"const": 1}, "unused": {"uniqueItems": true}}});
    check(tree, &["[[1], [[]], 1]"], &["[2]", "1"]);
    let tuple = json!({"$schema": "http://json-schema.org/draft-04/schema#", "type": "array",
        "items": [{"const": 1}, {"type": "null"}], "additionalItems": false, "uniqueItems": false});
    check(tuple, &["[1, null]", "[1]"], &["[2]", "[1, null, 1]"]);
    check(json!({"anyOf": [{"not": {}}, {"type": "boolean"}], "x-guidance": {"lenient": 5}}), &["true"], &["1"]);
    let record =
        json!({"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "null"}});
    check(record, &["{\"not\": null}"], &["{\"a\": 1}"]);

    let pet = |kind: &str, required: &[&str]| {
        let properties = json!({"kind": {"const": kind, "type": "string"}});
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    };
    let mut nest = pet("nest", &["kind"]);
    nest["properties"]["in"] = json!({"$ref": "#", "description": "It holds another."});
    let pets = json!({"oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}, {"$ref": "#/$defs/Nest"}],
        "discriminator": {"propertyName": "kind"}, "$defs": {"Cat": pet("cat", &[]), "Dog": pet("dog", &[]), "Nest": nest}});
    check(pets, &[r#"{"kind": "cat"}"#, r#"{"kind": "nest", "in": {"kind": "dog"}}"#], &["{}", r#"{"kind": "cow"}"#]);
}

#[test]
fn numbers_keep_within_their_bounds() {
    let number = |mut schema: Value| {
        schema["type"] = "number".into();
        schema
    };
    check(number(json!({"exclusiveMinimum": 0, "maximum": 0.5})), &["0.5", "0.25", "0.0001"], &["0", "0.0", "0.51"]);
    check(number(json!({"minimum": 1, "exclusiveMinimum": true, "maximum": 1.5})), &["1.1"], &["1", "1.00"]);
    check(number(json!({"minimum": -2.5, "exclusiveMaximum": -2})), &["-2.5", "-2.01"], &["-2", "-2.0"]);
    check(number(json!({"minimum": -0.5, "exclusiveMaximum": 0})), &["-0.1"], &["-0", "0"]);
    check(number(json!({"minimum": f64::MIN, "maximum": f64::MAX})), &["-12.5", "123456789012"], &["1e999"]);
    check(json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX}), &["-7", "9007199254740991"], &["1.5"]);
    check(json!({"type": "integer", "exclusiveMinimum": 0, "exclusiveMaximum": 3}), &["1", "2"], &["0", "3"]);
}

#[test]
fn dates_and_times_are_real_ones_and_unknown_formats_only_annotate() {
    let check = |format: &str, good: &[&str], bad: &[&str]| {
        for (text, fits) in good.iter().map(|text| (text, true)).chain(bad.iter().map(|text| (text, false))) {
            let grammar = Grammar::JsonSchema(json!({"type": "string", "format": format, "pattern": "^[^9]"}));
            let ids = BYTES.tokenizer.encode(&format!("\"{text}\""), false).unwrap();
            assert_eq!(BYTES.takes(&grammar, &ids), fits, "{text}");
        }
    };
    let unreal = ["2023-02-29", "1900-02-29", "2024-02-30", "2024-04-31", "0000-01-01", "2024-13-01", "9999-01-01"];
    check("date", &["2024-02-29", "2000-02-29", "0001-01-31", "1990-11-30", "2100-02-28"], &unreal);
    check("time", &["23:59:59Z", "00:00:00.25+01:30"], &["12:00:60Z", "24:00:00Z", "12:00:00"]);
    check("date-time", &["2024-02-29T08:00:00Z"], &["2023-02-29T08:00:00Z", "2024-02-29"]);
    check("ipv4", &["10.0.0.1"], &["10.0.0.256"]);
    check("file-path", &["a b"], &["9"]);
}

#[test]
fn a_property_cannot_come_back_under_another_spelling() {
    let schema = json!({"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]});
    check(schema, &[r#"{"a": 1, "b": "x"}"#], &[r#"{"a": 1, "a": "x"}"#, r#"{"a": 1, "\u0061": "x"}"#]);
}

#[test]
fn a_grammar_that_comes_again_starts_anew_and_keeps_its_order() {
    let (bench, texts) = (Bench::new("gpt-2", false), [r#"{"a": 1, "b": 1}"#, r#"{"b": 1, "a": 1}"#]);
    let [first, second] = texts.map(|text| Grammar::JsonSchema(json!({"const": text.parse::<Value>().unwrap()})));
    for _ in 0..2 {
        bench.check(&first, &texts[..1], &texts[1..]);
        bench.check(&second, &texts[1..], &texts[..1]);
    }
}

#[test]
fn patterns_and_grammars_match_the_whole_reply() {
    BYTES.check(&Grammar::Regex("^[0-9]+/\\/\n\"#$".into()), &["12//\n\"#"], &["12/", "x12//\n\"#"]);
    let sums = "# A sum, and not %json\r\nstart: NUMBER (\"+\" NUMBER)* // \"\r\nNUMBER: /[0-9]+/ | \"%json\"\r\n";
    BYTES.check(&Grammar::Lark(sums.into()), &["1+23", "%json+1"], &["1+", "+"]);
    for (grammar, words) in [
        (Grammar::Regex("(?=a)b".into()), "look-around"),
        (Grammar::Regex("a\\".into()), "escape"),
        (Grammar::Regex("a/ | /b(".into()), "unclosed group"),
        (Grammar::Regex(String::new()), "only an empty reply"),
        (Grammar::Lark("start: %json {\n\"type\":\n\"null\"}\nother: )".into()), "4("),
        (Grammar::Lark("start: missing".into()), "unknown name: \"missing\""),
        (Grammar::Lark("start: %json {\"contains\": true}".into()), "`contains`"),
        (Grammar::Lark("start: %json {".into()), "not JSON"),
        (Grammar::Lark(String::new()), "no start rule"),
    ] {
        BYTES.refuses(grammar, words);
    }
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    let old = "http://json-schema.org/draft-07/schema#";
    refuses(
        json!({"$schema": old, "properties": {"a\n": {"dependentRequired": {}}}}),
        "#/properties/a , the keyword `dependentRequired`",
    );
    refuses(json!({"items": {"uniqueItems": true}}), "at #/items, the keyword `uniqueItems`");
    refuses(json!({"not": {"type": "null"}}), "`not`");
    refuses(json!({"oneOf": [{"type": "integer"}, {"minimum": 3}]}), "`oneOf` is supported only");
    refuses(json!({"type": "string", "format": "iri"}), "the `format` iri is not supported");
    refuses(json!({"multipleOf": 0}), "`multipleOf`");
    refuses(json!({"multipleOf": 4e9}), "`multipleOf`");
    refuses(json!({"$ref": "#"}), "can never be met");
    refuses(json!({"enum": [1, 9_007_199_254_740_993_u64]}), "a number beyond");
    refuses(json!({"maximum": -1e300}), "a number beyond");
    refuses(json!({"minProperties": 2}), "`minProperties`");
    refuses(json!({"$ref": "other.json"}), "nothing is fetched");
    refuses(json!({"$ref": "#/$defs/absent"}), "#/$defs/absent");
    refuses(json!({"type": "integer", "minimum": 2, "maximum": 1}), "minimum");
    refuses(json!({"type": "text"}), "text");
    refuses(json!({"properties": []}), "`properties` must be an object");
    refuses(json!("object"), "must be an object or a boolean");
}

/// A schema whose definitions each use the next.
fn chain(len: usize, link: impl Fn(Value) -> Value) -> Value {
    let links = (1..=len).map(|next| link(json!({"$ref": format!("#/$defs/{next}")})));
    json!({"$ref": "#/$defs/0", "$defs": Vec::from_iter(links.chain([json!({"type": "null"})]))})
}

#[test]
fn past_a_limit_a_grammar_is_refused_and_within_it_no_stack_overflows() {
    refuses(json!({"description": "x".repeat(1 << 20)}), "more than 1048576 bytes");
    refuses(json!({"enum": Vec::from_iter(0..20_001)}), "more than 20000 parts");
    refuses(json!({"required": Vec::from_iter((0..1001).map(|n| n.to_string()))}), "more than 1000 properties");
    refuses((0..65).fold(json!({}), |inner, _| json!({"items": inner})), "nested more than 64 deep");
    BYTES.refuses(Grammar::Regex("\\w".repeat(50_000)), "more than 20000 parts");
    let twice = |next: Value| json!({"type": "object", "properties": {"a": next, "b": next}});
    let merged = |next: Value| twice(json!({"allOf": [next, {"type": "object"}]}));
    refuses(chain(60, merged), "multiplied out");
    check(chain(60, twice), &[r#"{"b": {}}"#], &[r#"{"b": 1}"#]);

    let optional: Value = (0..1000).map(|n| (n.to_string(), json!({"type": "null"}))).collect();
    let wide = json!({"type": "array", "items": {"type": "object", "properties": optional}});
    check(wide, &[r#"[{"7": null, "999": null}, {}]"#], &[r#"[{"7": 1}]"#]);

    let arrays = chain(9_000, |next| json!({"type": "array", "items": next}));
    assert!(BYTES.takes(&Grammar::JsonSchema(arrays), &BYTES.tokenizer.encode("[[]]", false).unwrap()));
    let rules: String = (0..9_000).map(|n| format!("r{n}: \"a\" r{}?\n", n + 1)).collect();
    let rules = Grammar::Lark(format!("start: r0\n{rules}r9000: \"b\""));
    assert!(BYTES.takes(&rules, &BYTES.tokenizer.encode("aaa", false).unwrap()));
}
