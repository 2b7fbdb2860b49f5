//! Embeddings and scores, against sentence-transformers.

use std::sync::{Arc, atomic::AtomicBool};

use blueshift::{
    Converter, EmbedOptions, ErrorKind, Message, Model, Options, Pooling, Prompt, Purpose, RerankOptions, Source,
};
use blueshift_testkit::{Embedder, Missing, Run, embedder, embedders, full, published_run, relative_l2, skip};
use serde_json::{Value, json};

use crate::{
    reference::Path,
    support::{assert_fails, on_cpu, source, tiny},
};

fn load(case: &Embedder) -> Model {
    on_cpu(source(case.files())).load().unwrap()
}

/// Each text's vector or score, after checking its tokens.
fn results(what: &str, model: &Model, run: &Run) -> Vec<Vec<f32>> {
    if let Some(query) = &run.query {
        let scored = model.rerank(query, &run.texts, &RerankOptions::new().truncate(run.truncate)).unwrap();
        assert!(scored.iter().map(|own| own.tokens).eq(run.ids.iter().map(Vec::len)), "{what}: {scored:?}");
        return scored.iter().map(|own| vec![own.score]).collect();
    }
    let pooling = run.pooling.as_ref().map(|name| name.replace("weightedmean", "weighted_mean").parse().unwrap());
    let mut options = pooling.into_iter().fold(EmbedOptions::new().truncate(run.truncate), EmbedOptions::pooling);
    options = run.prompt_name.iter().fold(options, EmbedOptions::prompt_name);
    options = run.prompt.iter().fold(options, EmbedOptions::prompt);
    options = run.dimensions.into_iter().fold(options, EmbedOptions::dimensions);
    let embeddings = model.embed_batch(&run.texts, &options).unwrap();
    assert_eq!(Vec::from_iter(embeddings.iter().map(|own| own.token_ids.clone())), run.ids, "{what}");
    embeddings.into_iter().map(|own| own.vector).collect()
}

/// `bound` is on the relative error of a vector, or the absolute one of a score. Gives the largest.
fn assert_runs(what: &str, model: &Model, runs: &[Run], bound: f32) -> f32 {
    let mut worst = 0.0;
    for (number, run) in runs.iter().enumerate() {
        for (index, (actual, expected)) in results(what, model, run).iter().zip(&run.results).enumerate() {
            let error =
                if run.query.is_some() { (actual[0] - expected[0]).abs() } else { relative_l2(actual, expected) };
            assert!(error < bound && actual.len() == expected.len(), "{what}, run {number}, text {index}: {error}");
            worst = error.max(worst);
        }
    }
    worst
}

fn check_tiny_models(path: Path) {
    let Some(fast) = path.is_fast() else { return };
    let bound = if path == Path::Oracle { 1e-4 } else { 0.005 };
    // A software GPU takes seconds to compile each model's kernels.
    let is_due = |case: &Embedder| {
        fast || path == Path::Oracle || full() || ["embedding-gemma", "bert-reranker"].contains(&case.name)
    };
    for case in embedders().filter(is_due) {
        let model = path.loader(source(case.files())).load().unwrap();
        let what = format!("{} on {path:?}", case.name);
        println!("{what}: {:.1e}", assert_runs(&what, &model, &case.runs, bound));
    }
}

#[test]
fn tiny_models_match_on_the_oracle_and_the_cpu() {
    [Path::Oracle, Path::Cpu].into_iter().for_each(check_tiny_models);
}

#[test]
fn tiny_models_match_on_the_gpu() {
    [Path::GpuBaseline].into_iter().chain(full().then_some(Path::Gpu)).for_each(check_tiny_models);
}

/// An error of 0.01 in a vector is a cosine of 0.99995.
#[test]
fn published_models_match() {
    let usual = ["sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"];
    let larger = ["intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"];
    for id in usual.into_iter().chain(larger.into_iter().filter(|_| full())) {
        for path in [Path::Cpu, Path::Gpu].into_iter().filter(|path| path.is_fast().is_some_and(|fast| fast || full()))
        {
            let model = match path.loader(id).load() {
                Err(error) if error.kind() == ErrorKind::Io => return skip(Missing::Setup, &error.to_string()),
                model => model.unwrap(),
            };
            println!("{id} on {path:?}: {:.1e}", assert_runs(id, &model, &[published_run(id)], 0.01));
        }
    }
}

#[test]
fn the_files_of_other_converters_match() {
    let mut checked = 0;
    for case in embedders() {
        for source in
            [case.gguf().map(|file| Source::gguf(file.bytes())), case.rdrr().map(source)].into_iter().flatten()
        {
            let model = Path::Oracle.loader(source).load().unwrap();
            assert_runs(&format!("{} as {}", case.name, model.info().format), &model, &case.runs[..1], 1e-4);
            checked += 1;
        }
    }
    assert_eq!(checked, 5);
}

#[test]
fn converting_keeps_every_setting() {
    for case in embedders() {
        let (directory, mut from) = (tempfile::tempdir().unwrap(), source(case.files()));
        for name in ["first.gguf", "rdrr", "second.gguf"] {
            let to = directory.path().join(name);
            Converter::new(from).write(&to).unwrap();
            assert_runs(
                &format!("{} as {name}", case.name),
                &Path::Oracle.loader(&to).load().unwrap(),
                &case.runs,
                1e-4,
            );
            from = to.into();
        }
    }
}

#[test]
fn a_result_depends_neither_on_its_neighbours_nor_on_earlier_calls() {
    for case in embedders() {
        let (run, count) = (&case.runs[0], case.runs[0].texts.len());
        let choose = |indices: &[usize]| Run {
            texts: indices.iter().map(|&index| run.texts[index].clone()).collect(),
            ids: indices.iter().map(|&index| run.ids[index].clone()).collect(),
            ..run.clone()
        };
        // Several steps, some bounded by their rows and one by its pages.
        let order = Vec::from_iter((0..40).map(|i| i * 7 % count).chain([0; 100]));
        for deterministic in [false, true] {
            let model = on_cpu(source(case.files())).threads(2).deterministic(deterministic).load().unwrap();
            let alone = Vec::from_iter((0..count).map(|index| results(case.name, &model, &choose(&[index])).remove(0)));
            for (&index, together) in order.iter().zip(results(case.name, &model, &choose(&order))) {
                let is_same =
                    together == alone[index] || !deterministic && relative_l2(&together, &alone[index]) < 1e-3;
                assert!(is_same, "{}, text {index}, deterministic: {deterministic}", case.name);
            }
        }
    }
}

#[test]
fn memory_does_not_grow_with_the_number_of_texts() {
    for name in ["bert", "qwen3-embedding"] {
        let model = load(&embedder(name));
        let peaks = [200, 2000].map(|count| {
            model.embed_batch(&vec!["The ferry leaves at seven."; count], &EmbedOptions::new()).unwrap();
            model.memory().cpu_peak
        });
        assert_eq!(peaks[0], peaks[1], "{name}");
    }
}

#[test]
fn a_chat_model_embeds_its_last_token_as_a_sequence_does() {
    let (model, text) = (tiny("llama").load().unwrap(), "The ferry leaves at seven.");
    for (options, pooling) in
        [(EmbedOptions::new(), Pooling::Last), (EmbedOptions::new().pooling(Pooling::Mean), Pooling::Mean)]
    {
        let expected = model.sequence().prefill_with_embedding(Prompt::raw(text), pooling).unwrap();
        assert!(relative_l2(&model.embed(text, &options).unwrap().vector, &expected) < 1e-3);
    }
    assert_fails(model.rerank("a", &["b"], &RerankOptions::new()), ErrorKind::Unsupported, "use a cross-encoder");
}

#[test]
fn a_model_does_only_what_it_is_for_and_says_what_that_is() {
    for case in embedders() {
        let model = load(&case);
        let (purpose, words, other) = match case.runs[0].query {
            Some(_) => (Purpose::Reranking, "a reranker", model.embed("a", &EmbedOptions::new()).map(drop)),
            None => {
                (Purpose::Embedding, "an embedding model", model.rerank("a", &["b"], &RerankOptions::new()).map(drop))
            }
        };
        assert_eq!(model.info().purpose, purpose);
        let calls = [
            other,
            model.chat(&[Message::user("Hello")], &Options::new()).map(drop),
            model.logits(Prompt::ids([5])).map(drop),
            model.score(&[5, 6]).map(drop),
            model.sequence().advance(5),
            tiny("llama").load().unwrap().check_draft(&model),
        ];
        calls.into_iter().for_each(|call| assert_fails(call, ErrorKind::Unsupported, &format!("this is {words}")));
    }
}

#[test]
fn bad_texts_and_options_are_refused() {
    let (case, options) = (embedder("bert"), EmbedOptions::new);
    let (model, fitting) = (load(&case), "a ".repeat(98));
    assert_eq!(model.embed(&fitting, &options()).unwrap().token_ids.len(), 100);
    let too_long = model.embed_batch(&["a", &format!("{fitting}a")], &options());
    assert_fails(too_long, ErrorKind::ContextLength, "the text at index 1 has 101 tokens, and the model takes 100");
    let huge = fitting.repeat(100_000);
    assert_fails(model.embed(&huge, &options()), ErrorKind::ContextLength, "has more than");
    assert_eq!(model.embed(&huge, &options().truncate(true)).unwrap(), model.embed(&fitting, &options()).unwrap());
    assert_fails(model.embed("a", &options().dimensions(33)), ErrorKind::Input, "from 1 to 32");
    assert_fails(model.embed("a", &options().prompt_name("query")), ErrorKind::Input, "it has none");
    assert_eq!(model.embed_batch(&[""; 0], &options()).unwrap(), []);

    let reranker = load(&embedder("bert-reranker"));
    assert_fails(reranker.rerank(&fitting, &[&fitting], &RerankOptions::new()), ErrorKind::ContextLength, "199 tokens");
    for model in [model, load(&embedder("qwen3-embedding"))] {
        let cancelled = pollster::block_on(model.embed_async(&["a"], &options(), &Arc::new(AtomicBool::new(true))));
        assert_fails(cancelled, ErrorKind::Cancelled, "cancelled");
        model.embed("a", &options()).unwrap();
    }
}

#[test]
fn settings_that_would_change_the_result_are_refused() {
    let refusals: [(&str, &str, &str, Value, &str); 9] = [
        ("bert", "config.json", "/model_type", "mpnet".into(), "mpnet"),
        ("bert", "modules.json", "/2/type", "sentence_transformers.models.LSTM".into(), "LSTM"),
        ("bert", "modules.json", "/1/path", "../1_Pooling".into(), "no name for a file"),
        ("bert", "modules.json", "/1/path", "9_Pooling".into(), "9_Pooling/config.json"),
        ("bert", "sentence_bert_config.json", "/max_seq_length", 0.into(), "longest text is 0"),
        ("xlm-roberta", "1_Pooling/config.json", "/pooling_mode", json!(["cls", "mean"]), "just one of"),
        ("xlm-roberta", "2_Dense/config.json", "/activation_function", "torch.nn.Mish".into(), "Mish"),
        ("xlm-roberta", "config_sentence_transformers.json", "/default_prompt_name", "other".into(), "default prompt"),
        ("bert-reranker", "config.json", "/id2label", json!({"0": "no", "1": "yes"}), "2 labels"),
    ];
    for (name, file, place, value, words) in refusals {
        let mut case = embedder(name);
        *case.texts[file].pointer_mut(place).unwrap() = value;
        let message = on_cpu(source(case.files())).load().unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn files_saved_on_windows_give_the_same() {
    for case in ["bert", "xlm-roberta"].map(embedder) {
        let mut files = case.files();
        for (_, bytes) in files.iter_mut().filter(|(name, _)| !name.ends_with(".safetensors")) {
            *bytes = format!("\u{feff}{}", str::from_utf8(bytes).unwrap().replace('\n', "\r\n")).into_bytes().into();
        }
        assert_runs(case.name, &on_cpu(source(files)).load().unwrap(), &case.runs, 1e-4);
    }
}
