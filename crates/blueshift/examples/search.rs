//! Answers a question from a folder of text files: `cargo run --release --example search FOLDER QUESTION`.
//!
//! An embedder finds the passages that are near the question, a reranker reads those closely, and a chat model answers
//! from the best.

use std::{
    error::Error,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use blueshift::{EmbedOptions, Model, Options, RerankOptions};

const EMBEDDER: &str = "sentence-transformers/all-MiniLM-L6-v2";
const RERANKER: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";
const WRITER: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The embedder reads 256 tokens.
const PASSAGE_WORDS: usize = 100;
const CANDIDATES: usize = 20;
const SOURCES: usize = 3;

struct Passage {
    file: PathBuf,
    text: String,
}

fn main() -> Result<(), Box<dyn Error>> {
    let [folder, question] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: search FOLDER QUESTION".into());
    };
    let passages = read(Path::new(folder)).map_err(|error| format!("{folder}: {error}"))?;
    if passages.is_empty() {
        return Err(format!("{folder} has no text in .txt or .md files").into());
    }

    // These vectors have length 1, so their product is the cosine.
    let (embedder, options) = (Model::load(EMBEDDER)?, EmbedOptions::new().truncate(true));
    let query = embedder.embed(question, &options)?.vector;
    let embeddings = embedder.embed_batch(&texts(&passages), &options)?;
    let cosines = embeddings.iter().map(|passage| passage.vector.iter().zip(&query).map(|(a, b)| a * b).sum());
    let candidates = best(passages, cosines, CANDIDATES);

    let scores = Model::load(RERANKER)?.rerank(question, &texts(&candidates), &RerankOptions::new().truncate(true))?;
    let sources = best(candidates, scores.iter().map(|relevance| relevance.score), SOURCES);
    for Passage { file, text } in &sources {
        eprintln!("{file:?}: {:?}", String::from_iter(text.chars().take(80)));
    }

    let prompt = format!("{}\n\nAnswer from the text above: {question}", texts(&sources).join("\n\n"));
    for piece in Model::load(WRITER)?.stream(prompt, &Options::new().temperature(0.0).max_tokens(200))? {
        print!("{}", piece?.text);
        io::stdout().flush()?;
    }
    println!();
    Ok(())
}

/// Each paragraph of the files in a folder and below it, with long ones in pieces.
fn read(folder: &Path) -> io::Result<Vec<Passage>> {
    let mut passages = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let file = entry.path();
        if entry.file_type()?.is_dir() {
            passages.extend(read(&file)?);
        } else if file.extension().is_some_and(|ending| ending == "txt" || ending == "md") {
            let content = String::from_utf8_lossy(&fs::read(&file)?).replace(['\r', '\u{feff}'], "");
            for words in content.split("\n\n").map(|paragraph| Vec::from_iter(paragraph.split_whitespace())) {
                let pieces = words.chunks(PASSAGE_WORDS);
                passages.extend(pieces.map(|piece| Passage { file: file.clone(), text: piece.join(" ") }));
            }
        }
    }
    Ok(passages)
}

fn texts(passages: &[Passage]) -> Vec<&str> {
    passages.iter().map(|passage| passage.text.as_str()).collect()
}

fn best(passages: Vec<Passage>, scores: impl Iterator<Item = f32>, count: usize) -> Vec<Passage> {
    let mut ranked = Vec::from_iter(scores.zip(passages));
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().take(count).map(|(_, passage)| passage).collect()
}
