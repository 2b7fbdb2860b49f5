//! Embedding and reranking.

use std::{pin::pin, sync::Arc};

use blueshift::{EmbedOptions, Embedding, RerankOptions};
use js_sys::{Array, Float32Array, Promise};
use wasm_bindgen::prelude::*;

use crate::{
    Result,
    abort::Abort,
    field::Field,
    model::Model,
    output::{object, to_js, with},
};

#[wasm_bindgen]
impl Model {
    /// `json` has `options`, and one `text` or a list of `texts`.
    pub async fn embed(&self, json: &str, aborted: Promise) -> Result<Array> {
        let request = Field::parse("the request", json)?;
        let options = request.get("options").given()?.iter().try_fold(EmbedOptions::new(), set)?;
        let texts = match request.value.get("text") {
            Some(_) => vec![request.get("text").text()?],
            None => request.get("texts").list(Field::text)?,
        };
        let (texts, interrupt) = (Vec::from_iter(texts.iter().map(String::as_str)), Arc::default());
        let work = pin!(self.inner.embed_async(&texts, &options, &interrupt));
        Ok(Abort::new(aborted).or_fail(work).await??.into_iter().map(describe).collect())
    }

    /// `json` is `{ query, texts, options }`.
    pub async fn rerank(&self, json: &str, aborted: Promise) -> Result<JsValue> {
        let (request, mut options) = (Field::parse("the request", json)?, RerankOptions::new());
        for field in request.get("options").given()? {
            options = if field.name == "truncate" { options.truncate(field.flag()?) } else { Err(field.unknown())? };
        }
        let (query, texts) = (request.get("query").text()?, request.get("texts").list(Field::text)?);
        let (texts, interrupt) = (Vec::from_iter(texts.iter().map(String::as_str)), Arc::default());
        let work = pin!(self.inner.rerank_async(&query, &texts, &options, &interrupt));
        let scores = Abort::new(aborted).or_fail(work).await??;
        let results = scores.iter().enumerate().map(|(index, relevance)| {
            object(vec![
                ("index", index.into()),
                ("score", relevance.score.into()),
                ("seqLen", relevance.tokens.into()),
            ])
        });
        Ok(to_js(&results.collect()))
    }
}

fn set(options: EmbedOptions, field: &Field) -> Result<EmbedOptions> {
    Ok(match &field.name[..] {
        "embeddingMode" | "pooling" => {
            let expected = "\"mean\", \"last\", \"cls\", \"max\" or \"weighted_mean\"";
            options.pooling(field.text()?.parse().map_err(|_| field.mistake(expected))?)
        }
        "promptName" => options.prompt_name(field.text()?),
        "prompt" => options.prompt(field.text()?),
        "dimensions" => options.dimensions(field.whole()?),
        "normalize" => options.normalize(field.flag()?),
        "truncate" => options.truncate(field.flag()?),
        _ => return Err(field.unknown()),
    })
}

fn describe(Embedding { vector, token_ids, pooling, .. }: Embedding) -> JsValue {
    let result = to_js(&object(vec![
        ("seqLen", token_ids.len().into()),
        ("tokens", token_ids.into()),
        ("embeddingMode", pooling.to_string().into()),
    ]));
    with(result, "embedding", &Float32Array::from(&vector[..]))
}
