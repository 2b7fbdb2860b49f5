//! Text to ids and back, as the model's own files define it.

use std::{fmt, sync::Arc};

use blueshift_formats::{Folder, gguf::Metadata};
use blueshift_text::{self as text, Chat, DecodeOptions, Protocol, Rendered};

use crate::{
    Error, ErrorKind, Message, Prompt, Result, cache::common_len, host::Host, prompt::Body, sampling::check_ids,
    vision::gather,
};

/// A model's tokenizer and chat template. Clones share their data.
#[derive(Clone)]
pub struct Tokenizer {
    pub(crate) inner: Arc<text::Tokenizer>,
    /// The ids below this are valid. A model's embedding may have rows that no token has.
    pub(crate) vocab: usize,
    /// Whether a user's turn goes through the chat template, if there is one.
    pub(crate) templates_text: bool,
    /// Takes the place of the model's own.
    template: Option<Arc<str>>,
    host: Host,
}

/// A prompt as the model sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tokenized {
    /// The text that was encoded, after the chat template if there was one.
    pub text: String,
    /// Its tokens.
    pub ids: Vec<u32>,
}

/// A prompt's tokens, and how the reply to it is written.
pub(crate) struct Prepared {
    pub tokenized: Tokenized,
    /// If it went through a template.
    pub rendered: Option<Rendered>,
}

impl Prepared {
    pub fn plain(text: String, ids: Vec<u32>) -> Self {
        Self { tokenized: Tokenized { text, ids }, rendered: None }
    }

    pub fn protocol(&self) -> Protocol {
        self.rendered.as_ref().map(|rendered| rendered.protocol).unwrap_or_default()
    }
}

impl Tokenizer {
    /// Loads a model's tokenizer alone. The weights need not be there, nor of a family that can be run.
    #[cfg(feature = "native")]
    pub fn load(source: impl Into<crate::Source>) -> Result<Self> {
        crate::Loader::new(source).tokenizer()
    }

    pub(crate) async fn from_folder(folder: &dyn Folder, host: Host) -> Result<Option<Self>> {
        Self::new(text::Tokenizer::from_folder(folder).await, host)
    }

    pub(crate) fn from_gguf(metadata: &Metadata, host: Host) -> Result<Option<Self>> {
        Self::new(text::Tokenizer::from_gguf(metadata), host)
    }

    fn new(built: text::Result<Option<text::Tokenizer>>, host: Host) -> Result<Option<Self>> {
        Ok(built.map_err(Error::text)?.map(|inner| Self {
            vocab: inner.vocab_size(),
            inner: inner.into(),
            templates_text: true,
            template: None,
            host,
        }))
    }

    pub(crate) fn under(self, preset: &crate::Preset, template: Option<Arc<str>>) -> Self {
        Self { templates_text: preset.settings().chat_template != Some(false), template, ..self }
    }

    pub(crate) fn absent() -> Error {
        let message = "the model has no tokenizer (tokenizer.json, tokenizer.model, tiktoken.model, vocab.json with \
                       merges.txt, vocab.txt, or a vocabulary in the GGUF file); add one, or work with token ids";
        Error::new(ErrorKind::Unsupported, message)
    }

    /// The ids of a text, with nothing added. A special token that is written out in the text is recognised.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.inner.encode(text, false).map_err(Error::text)
    }

    /// The text of some ids, with special tokens written out. Bytes that are not UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        check_ids("the tokens to decode", ids.iter().copied(), self.vocab)?;
        Ok(self.inner.decode(ids, DecodeOptions::default()))
    }

    /// The text and the ids that a prompt comes to. A picture is one token here, and
    /// [`Model::tokenize`](crate::Model::tokenize) gives all of them.
    pub fn tokenize(&self, prompt: impl Into<Prompt>) -> Result<Tokenized> {
        let prompt = prompt.into();
        // A template can show a place for a picture with none given.
        let placed = prompt.holds_pictures().then(|| gather(&prompt, Some(self))).transpose()?;
        self.prepare(placed.as_ref().map_or(&prompt, |(prompt, _)| prompt), None).map(|prepared| prepared.tokenized)
    }

    /// Whether the model has a chat template: its own, or its [loader's](crate::Loader::chat_template).
    pub fn has_chat_template(&self) -> bool {
        self.template.is_some() || self.inner.has_template()
    }

    /// A text that is far too long for `context` is refused before it is encoded.
    pub(crate) fn prepare(&self, prompt: &Prompt, context: Option<usize>) -> Result<Prepared> {
        prompt.check()?;
        let check = |text: &str| context.map_or(Ok(()), |context| self.check_roughly(text, context));
        let raw = |text: &str, add_special| {
            check(text)?;
            Ok(Prepared::plain(text.into(), self.inner.encode(text, add_special).map_err(Error::text)?))
        };
        let rendered = match &prompt.body {
            Body::Ids(ids) => return Ok(Prepared::plain(self.decode(ids)?, ids.clone())),
            Body::Raw { text, add_special } => return raw(text, *add_special),
            Body::User(text) if !prompt.is_templated(self) => return raw(text, true),
            Body::User(text) => self.render(&[Message::user(text)], prompt, true)?,
            Body::Messages(messages) => self.render(messages, prompt, true)?,
        };
        check(&rendered.guarded)?;
        // A template writes the special tokens itself.
        let ids = self.inner.encode_guarded(&rendered.guarded).map_err(Error::text)?;
        Ok(Prepared { tokenized: Tokenized { text: rendered.text(), ids }, rendered: Some(rendered) })
    }

    /// Encoding takes a hundred times a text's size in memory, so a large text is first counted in pieces, and only as far
    /// as it takes. Each cut may add a few tokens, which is why a text that is near the limit passes.
    fn check_roughly(&self, text: &str, context: usize) -> Result<()> {
        const PIECE_BYTES: usize = 64 << 10;
        const USUAL_BYTES_PER_TOKEN: usize = 4;

        let far = context.saturating_mul(2);
        if text.len() <= far.saturating_mul(USUAL_BYTES_PER_TOKEN).max(4 * PIECE_BYTES) {
            return Ok(());
        }
        let (mut read, mut tokens) = (0, 0);
        while read < text.len() {
            let end = text.floor_char_boundary(read + PIECE_BYTES);
            (read, tokens) = (end, tokens + self.inner.encode_guarded(&text[read..end]).map_err(Error::text)?.len());
            if tokens > far {
                let all = tokens as u64 * text.len() as u64 / read as u64;
                return Err(Error::too_long("the prompt", format_args!("about {all}"), context));
            }
        }
        Ok(())
    }

    /// The lengths at which later prompts are likely to part from one: where another conversation with its system
    /// prompt does, and after the user's last turn and before the generation prompt, from where templates rewrite what
    /// the model said.
    pub(crate) fn marks(&self, prompt: &Prompt, Prepared { tokenized: whole, rendered }: &Prepared) -> Vec<usize> {
        /// Fewer tokens are not worth a step of their own.
        const LEAST_TOKENS: usize = 32;

        let Some(Rendered { guarded, .. }) = rendered.as_ref().filter(|_| whole.ids.len() > LEAST_TOKENS) else {
            return Vec::new();
        };
        let encode = |text| self.inner.encode_guarded(text).ok();
        let messages = match &prompt.body {
            Body::User(text) => &[Message::user(text)][..],
            Body::Messages(messages) => messages,
            _ => return Vec::new(),
        };
        let split = |messages: &[Message]| {
            let common = common_len(self.render(messages, prompt, false).ok()?.guarded.as_bytes(), guarded.as_bytes());
            Some(guarded.split_at(guarded.floor_char_boundary(common)))
        };
        let system = messages.iter().take_while(|message| ["system", "developer"].contains(&message.role()));
        let another: Vec<_> = system.cloned().chain([Message::user("\u{1}")]).collect();
        // The last token may join what follows it.
        let system = split(&another).and_then(|(head, _)| common_len(&encode(head)?, &whole.ids).checked_sub(1));
        let after = |count| whole.ids.len().checked_sub(encode(split(&messages[..count])?.1)?.len().max(1));
        let asked = messages.iter().rposition(|message| message.role() == "user").map(|last| last + 1);
        [system, asked.filter(|&count| count < messages.len()).and_then(after), after(messages.len())]
            .into_iter()
            .flatten()
            .filter(|&mark| mark >= LEAST_TOKENS)
            .collect()
    }

    fn render(&self, messages: &[Message], prompt: &Prompt, add_generation_prompt: bool) -> Result<Rendered> {
        let messages: Vec<_> = messages.iter().map(Message::to_json).collect();
        let chat = Chat {
            tools: prompt.settings.tools.as_deref(),
            template: prompt.settings.template.as_deref().or(self.template.as_deref()),
            tool_choice: prompt.settings.tool_choice.clone(),
            control_tokens: prompt.settings.control_tokens,
            pictures: prompt.settings.pictures,
            add_generation_prompt,
            enable_thinking: prompt.settings.think,
            variables: prompt.settings.variables.clone(),
            now_s: Some((self.host.local_time_s)()),
            ..Chat::new(&messages)
        };
        let Rendered { guarded, protocol } = self.inner.prepare(&chat).map_err(Error::text)?;
        let [start, end] = &prompt.settings.cut;
        let rest = start.as_ref().map_or(Some(&guarded[..]), |start| Some(guarded.split_once(start)?.1));
        let kept = end.as_ref().map_or(rest, |end| Some(rest?.split_once(end)?.0)).ok_or_else(|| {
            let message = "the chat template leaves out a user's turn where the snapshot ends; give raw text";
            Error::new(ErrorKind::Input, message)
        })?;
        Ok(Rendered { guarded: kept.into(), protocol })
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
