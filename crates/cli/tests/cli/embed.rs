//! `embed` and `rerank`.

use blueshift_testkit::{Run, embedder, relative_l2};
use serde_json::Value;

use crate::{Desk, document, text};

/// A desk with a tiny embedder under its name, and that model's runs.
fn desk(name: &'static str) -> (Desk, Vec<Run>) {
    let (desk, case) = (Desk::new("llama"), embedder(name));
    case.write_folder(&desk.path(name)).unwrap();
    (desk, case.runs)
}

#[track_caller]
fn assert_vectors(actual: &Value, expected: &[Vec<f32>]) {
    let actual: Vec<Vec<f32>> = serde_json::from_value(actual.clone()).unwrap();
    assert_eq!(actual.len(), expected.len());
    assert!(actual.iter().zip(expected).all(|(actual, expected)| relative_l2(actual, expected) < 1e-3), "{actual:?}");
}

#[test]
fn embed_gives_the_vectors_of_sentence_transformers() {
    let (desk, runs) = desk("xlm-roberta");
    for (run, options) in
        runs.iter().zip([&[][..], &["--prompt-name", "document"], &["--prompt", "The tide: "], &["--dimensions", "7"]])
    {
        let output = desk.command("embed xlm-roberta --json").args(options).args(&run.texts).output().unwrap();
        let answer = document(&output);
        assert_vectors(&answer["embeddings"], &run.results);
        assert_eq!(answer["tokens"], run.ids.concat().len());
    }
    let info = desk.json("inspect xlm-roberta");
    assert!(info["purpose"] == "embedding" && info["dimensions"] == 20 && info["prompts"]["query"] == "Find this: ");
    desk.assert_fails("run xlm-roberta Hello", &["an embedding model", "`embed`"]);
}

#[test]
fn lines_are_texts_however_the_file_was_saved() {
    let (desk, runs) = desk("bert");
    let (lines, expected) = (runs[1].texts.join("\n") + "\n", &runs[1].results);
    let windows = format!("\u{feff}{}", lines.replace('\n', "\r\n"));
    for content in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        desk.write("texts", content);
        assert_vectors(&desk.json("embed bert --pooling cls --lines texts")["embeddings"], expected);
    }
    // More than one batch, as a document and as a line for each.
    desk.write("texts", lines.repeat(60));
    let expected = vec![expected.clone(); 60].concat();
    assert_vectors(&desk.json("embed bert --pooling cls --lines texts")["embeddings"], &expected);
    let output = desk.run("embed bert --pooling cls --lines -", &lines);
    assert_vectors(
        &text(&output.stdout).lines().map(|line| line.parse::<Value>().unwrap()).collect(),
        &runs[1].results,
    );

    desk.write("texts", runs[4].texts.join("\n"));
    desk.assert_fails("embed bert --lines texts --json", &["index 0", "the model takes 100", "truncate"]);
    assert_vectors(&desk.json("embed bert --lines texts --truncate")["embeddings"], &runs[4].results);
    desk.write("texts", "");
    desk.assert_fails("embed bert --lines texts", &["texts is empty"]);
}

#[test]
fn rerank_gives_scores_in_the_order_given_and_a_table_with_the_best_first() {
    let (desk, runs) = desk("xlm-roberta-reranker");
    let Run { query, texts, results, .. } = &runs[0];
    let rerank = |line| desk.command(line).args(query).args(texts).output().unwrap();
    assert_vectors(
        &vec![document(&rerank("rerank xlm-roberta-reranker --json"))["scores"].take()].into(),
        &[results.concat()],
    );
    let best = (0..results.len()).max_by(|&a, &b| results[a][0].total_cmp(&results[b][0])).unwrap();
    let table = rerank("rerank xlm-roberta-reranker").stdout;
    assert_eq!(text(&table).lines().nth(1).unwrap().split_whitespace().nth(1), Some(&*best.to_string()));
    desk.assert_fails("rerank folder a b", &["cannot rerank"]);
}
