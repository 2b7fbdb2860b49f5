//! The body of a request, read and checked as far as that needs no model.

use serde_json::Value;

use super::{ApiError, Completion, Field, Fields, Result, Route, conversation, settings};
use crate::{Model, Options, Prompt};

/// Of one request: `n` times its prompts.
const MOST_CHOICES: usize = 64;
const MOST_TOP_LOGPROBS: usize = 20;
/// The API's default for `/v1/completions`.
const TEXT_TOKENS: usize = 16;

/// None of these changes a reply.
const IGNORED: [&str; 10] = [
    "user",
    "safety_identifier",
    "metadata",
    "store",
    "service_tier",
    "prediction",
    "cache_prompt",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
];

/// A request that is well formed. A field that would change the result and is not honoured has been refused.
#[derive(Clone, Debug)]
pub struct Request {
    pub(super) route: Route,
    pub(super) prompts: Vec<Prompt>,
    pub(super) options: Options,
    /// The choices for each prompt.
    pub(super) n: usize,
    pub(super) echo: bool,
    /// Whether a stream ends with a chunk of usage.
    pub(super) final_usage: bool,
    /// Whether each chunk has the usage so far.
    pub(super) running_usage: bool,
    /// The field that is at fault if a prompt is too long.
    prompt_field: &'static str,
    model: Option<String>,
    is_streamed: bool,
}

impl Request {
    /// Reads the body of `POST /v1/chat/completions`.
    pub fn chat(body: Value) -> Result<Self> {
        let mut body = Fields::of(body)?;
        let mut request = Self::read(Route::Chat, vec![conversation::read(&mut body)?], &mut body)?;
        let limits = [body.count("max_tokens", 1, usize::MAX)?, body.count("max_completion_tokens", 1, usize::MAX)?];
        request.options.max_tokens = limits.into_iter().flatten().min();
        if body.flag("logprobs")? == Some(true) {
            request.options.logprobs = body.count("top_logprobs", 0, MOST_TOP_LOGPROBS)?.or(Some(0));
        } else if let Some(top) = body.take("top_logprobs").filter(|top| top.value != 0) {
            return Err(top.invalid("0, unless `logprobs` is true"));
        }
        body.only("modalities", vec!["text"].into())?;
        body.only("verbosity", "medium".into())?;
        body.finish().map(|()| request)
    }

    /// Reads the body of `POST /v1/completions`.
    pub fn completion(body: Value) -> Result<Self> {
        let mut body = Fields::of(body)?;
        let prompts = prompts(body.need("prompt")?, body.flag("verbatim")? == Some(true))?;
        let mut request = Self::read(Route::Text, prompts, &mut body)?;
        request.options.max_tokens = body.count("max_tokens", 0, usize::MAX)?.or(Some(TEXT_TOKENS));
        request.options.logprobs = body.count("logprobs", 0, MOST_TOP_LOGPROBS)?;
        request.echo = body.flag("echo")? == Some(true);
        body.only("best_of", request.n.into())?;
        body.only("suffix", "".into())?;
        body.finish().map(|()| request)
    }

    fn read(route: Route, prompts: Vec<Prompt>, body: &mut Fields) -> Result<Self> {
        let mut streaming = body.object("stream_options")?;
        body.ignore(&IGNORED);
        Ok(Self {
            route,
            options: settings::read(body)?,
            n: body.count("n", 1, MOST_CHOICES / prompts.len())?.unwrap_or(1),
            prompts,
            echo: false,
            final_usage: streaming.flag("include_usage")? == Some(true),
            running_usage: streaming.flag("continuous_usage_stats")? == Some(true),
            prompt_field: if route == Route::Chat { "messages" } else { "prompt" },
            model: body.string("model")?,
            is_streamed: body.flag("stream")? == Some(true),
        })
    }

    /// For an API that is translated to this one, and has its prompt in another field.
    #[doc(hidden)]
    pub fn prompt_field(self, name: &'static str) -> Self {
        Self { prompt_field: name, ..self }
    }

    /// For a host that decodes pictures itself: one for each part of the type `image_url`, in their order.
    #[doc(hidden)]
    pub fn pictures(mut self, pictures: Vec<crate::Picture>) -> Self {
        self.prompts[0].pictures = pictures;
        self
    }

    /// The model that it asks for.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// Whether it asks for chunks, and not for a whole response.
    pub fn is_streamed(&self) -> bool {
        self.is_streamed
    }

    /// Its prompts: one for a chat, and any number for a completion.
    pub fn prompts(&self) -> &[Prompt] {
        &self.prompts
    }

    /// How many replies it asks for: `n` for each prompt.
    pub fn choices(&self) -> usize {
        self.n * self.prompts.len()
    }

    /// Starts the replies. All else that can be refused is refused here, such as a prompt that is too long.
    ///
    /// `base` has what the request does not set, such as an adapter. The response calls the model `model_name`.
    pub fn start(&self, model: &Model, base: &Options, model_name: &str) -> Result<Completion> {
        Completion::new(self, model, settings::over(&self.options, base), model_name).map_err(|error| {
            match ApiError::from(error) {
                error if error.code() == "context_length_exceeded" => error.about(self.prompt_field),
                error => error,
            }
        })
    }
}

/// A text or a list of ids, or a list of those.
fn prompts(field: Field, is_verbatim: bool) -> Result<Vec<Prompt>> {
    let one = |field: Field| match field.value {
        Value::String(text) => Ok(if is_verbatim { Prompt::verbatim(text) } else { Prompt::raw(text) }),
        Value::Array(_) => field.ids().map(Prompt::ids),
        _ => Err(field.invalid("a string or a list of token ids")),
    };
    match field.value.as_array().filter(|items| items.first().is_some_and(|first| !first.is_number())) {
        Some(many) if many.len() > MOST_CHOICES => Err(field.invalid(&format!("at most {MOST_CHOICES} prompts"))),
        Some(_) => field.list()?.map(one).collect(),
        None => Ok(vec![one(field)?]),
    }
}
