//! OpenAI's `/v1/embeddings`, and `/v1/rerank` in the shape that Cohere and Jina have.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{
    body::Bytes,
    extract::{Request, State},
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use blueshift::{
    EmbedOptions, Model, RerankOptions,
    internal::Input,
    openai::{ApiError, Field, Fields},
};
use serde_json::{Value, json};

use crate::{
    Server,
    answer::{Whole, log},
    body,
    error::{Refused, Result, blocking, quoted},
};

/// OpenAI's limit on the texts of one request.
const MOST_TEXTS: usize = 2048;

/// A request that is answered at once, with no reply to write.
pub trait Retrieval: Sized + Send + 'static {
    /// Takes all fields but `model`.
    fn read(body: &mut Fields) -> Result<Self>;

    /// The response as JSON, and the tokens that were read for it.
    fn answer(self, model: &Model, name: &str, interrupt: &Arc<AtomicBool>) -> Result<(String, usize)>;
}

/// Ends the work when the client has left.
struct Interrupt(Arc<AtomicBool>);

impl Drop for Interrupt {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub async fn retrieve<R: Retrieval>(State(server): State<Arc<Server>>, http: Request) -> Result<Response, Refused> {
    let ticket = server.queue.enter()?;
    let body = body::read(http, server.settings.patience).await?;
    let read = server.turns.run(body.len(), move || {
        let mut fields = Fields::of(body::parse(&body)?)?;
        let (name, request) = (fields.string("model")?, R::read(&mut fields)?);
        fields.ignore(&["user"]);
        fields.finish().map(|()| (ticket, name, request))
    });
    let (ticket, name, request) = read.await?;
    let choice = server.models.choose(name.as_deref()).await?;
    if choice.name != choice.slot.offer.name {
        let message = format!("{} is an adapter, which applies only to replies; name its model", quoted(&choice.name));
        return Err(ApiError::new(400, "unsupported_value", Some("model"), message).into());
    }
    let lease = server.models.lease(&choice.slot).await.inspect_err(|error| log(&choice, error))?;
    let interrupt = Interrupt(Arc::default());
    let flag = interrupt.0.clone();
    let work = move || {
        let answer = request.answer(&lease.loaded.model, &choice.name, &flag);
        let (text, tokens) = answer.inspect_err(|error| _ = (!flag.load(Relaxed)).then(|| log(&choice, error)))?;
        server.metrics.count_read(&choice.name, tokens);
        Ok(Bytes::from_owner(Whole { text, _held: ticket }))
    };
    Ok(([(CONTENT_TYPE, "application/json")], blocking(work).await?).into_response())
}

pub struct Embeddings {
    inputs: Vec<Given>,
    options: EmbedOptions,
    as_base64: bool,
}

enum Given {
    Text(String),
    Ids(Vec<u32>),
}

impl Retrieval for Embeddings {
    fn read(body: &mut Fields) -> Result<Self> {
        let one = |field: Field| match field.value {
            Value::String(text) => Ok(Given::Text(text)),
            Value::Array(_) => field.ids().map(Given::Ids),
            _ => Err(field.invalid("a string or a list of token ids")),
        };
        let input = body.need("input")?;
        let is_many = input.value.as_array().is_some_and(|items| !items.first().is_some_and(Value::is_number));
        let inputs = if is_many { texts(input)?.map(one).collect::<Result<_>>()? } else { vec![one(input)?] };

        let mut options = EmbedOptions::new().truncate(body.flag("truncate")? == Some(true));
        options = body.count("dimensions", 1, usize::MAX)?.into_iter().fold(options, EmbedOptions::dimensions);
        options = body.flag("normalize")?.into_iter().fold(options, EmbedOptions::normalize);
        options = body.string("prompt_name")?.into_iter().fold(options, EmbedOptions::prompt_name);
        options = body.string("prompt")?.into_iter().fold(options, EmbedOptions::prompt);
        if let Some(field) = body.take("pooling") {
            let pooling = field.string()?.parse();
            options = options
                .pooling(pooling.map_err(|problem| ApiError::new(400, "invalid_value", Some("pooling"), problem))?);
        }
        Ok(Self { inputs, options, as_base64: body.one_of("encoding_format", &["float", "base64"])? == Some("base64") })
    }

    fn answer(self, model: &Model, name: &str, interrupt: &Arc<AtomicBool>) -> Result<(String, usize)> {
        let inputs = self.inputs.iter().map(|given| match given {
            Given::Text(text) => Input::Text(text),
            Given::Ids(ids) => Input::Ids(ids),
        });
        let embeddings = pollster::block_on(model.embed_inputs(&Vec::from_iter(inputs), &self.options, interrupt))?;
        let tokens: usize = embeddings.iter().map(|embedding| embedding.token_ids.len()).sum();
        // As a tree of values, the vectors would take twenty times their size, and get the digits of an f64.
        let data = embeddings.into_iter().enumerate().map(|(index, embedding)| {
            let bytes = || Vec::from_iter(embedding.vector.iter().flat_map(|value| value.to_le_bytes()));
            let vector = match self.as_base64 {
                true => json!(BASE64_STANDARD.encode(bytes())).to_string(),
                false => serde_json::to_string(&embedding.vector).expect("numbers are JSON"),
            };
            format!(r#"{{"object":"embedding","index":{index},"embedding":{vector}}}"#)
        });
        let (data, name, usage) = (Vec::from_iter(data).join(","), json!(name), usage(tokens));
        Ok((format!(r#"{{"object":"list","model":{name},"data":[{data}],"usage":{usage}}}"#), tokens))
    }
}

pub struct Rerank {
    query: String,
    documents: Vec<String>,
    options: RerankOptions,
    top_n: usize,
    returns_documents: bool,
}

impl Retrieval for Rerank {
    fn read(body: &mut Fields) -> Result<Self> {
        let document = |field: Field| {
            if field.value.is_object() { field.object()?.need("text")?.string() } else { field.string() }
        };
        Ok(Self {
            query: body.need("query")?.string()?,
            documents: texts(body.need("documents")?)?.map(document).collect::<Result<_>>()?,
            options: RerankOptions::new().truncate(body.flag("truncate")? == Some(true)),
            top_n: body.count("top_n", 1, usize::MAX)?.unwrap_or(usize::MAX),
            returns_documents: body.flag("return_documents")? == Some(true),
        })
    }

    fn answer(self, model: &Model, name: &str, interrupt: &Arc<AtomicBool>) -> Result<(String, usize)> {
        let documents = Vec::from_iter(self.documents.iter().map(String::as_str));
        let scored = pollster::block_on(model.rerank_async(&self.query, &documents, &self.options, interrupt))?;
        let (tokens, mut ranked) = (scored.iter().map(|own| own.tokens).sum(), Vec::from_iter(0..scored.len()));
        ranked.sort_by(|&a, &b| scored[b].score.total_cmp(&scored[a].score));
        let result = |index: usize| {
            let mut result = json!({"index": index, "relevance_score": scored[index].score});
            if self.returns_documents {
                result["document"] = json!({"text": documents[index]});
            }
            result
        };
        let results = Vec::from_iter(ranked.into_iter().take(self.top_n).map(result));
        Ok((json!({"object": "list", "model": name, "results": results, "usage": usage(tokens)}).to_string(), tokens))
    }
}

fn texts(field: Field) -> Result<impl Iterator<Item = Field>> {
    if !field.value.as_array().is_some_and(|items| (1..=MOST_TEXTS).contains(&items.len())) {
        return Err(field.invalid(&format!("a list of 1 to {MOST_TEXTS} texts")));
    }
    field.list()
}

fn usage(tokens: usize) -> Value {
    json!({"prompt_tokens": tokens, "total_tokens": tokens})
}
