//! A loaded model.

use std::{cell::RefCell, pin::pin};

use blueshift::{Draft, KvType, Options, internal::Reading};
use js_sys::{Function, Promise};
use wasm_bindgen::prelude::*;

use crate::{
    Failure, Result,
    abort::Abort,
    field::Field,
    input::Input,
    loader::reporter,
    memory,
    output::{object, to_js},
    reply::Reply,
    request::{self, Additions, Drafter, Request},
    sequence::{Snapshot, go_on},
    watch,
};

#[wasm_bindgen]
pub struct Model {
    pub(crate) inner: blueshift::Model,
    kv_type: KvType,
    draft: RefCell<Option<blueshift::Model>>,
}

impl Model {
    pub fn new(inner: blueshift::Model, kv_type: KvType) -> Self {
        Self { inner, kv_type, draft: RefCell::default() }
    }

    pub(crate) fn apply(&self, Additions { adapter, draft }: Additions, mut options: Options) -> Result<Options> {
        if let Some((name, scale)) = adapter {
            options = options.adapter(name, scale);
        }
        let absent = || Failure::input("no draft model is loaded; call loadDraft first, or use \"lookup\"");
        Ok(match draft {
            Some(Drafter::Model) => options.draft(Draft::Model(self.draft.borrow().clone().ok_or_else(absent)?)),
            Some(Drafter::Lookup) => options.draft(Draft::Lookup),
            None => options,
        })
    }

    fn start(&self, request: &Input, report: Function, aborted: Promise, after: Option<&Snapshot>) -> Result<Reply> {
        let Request { prompt, options, additions } = Request::parse(request)?;
        let options = self.apply(additions, options)?;
        let stream = match after {
            Some(snapshot) => self.inner.stream_after(&snapshot.0, prompt, &options),
            None => self.inner.stream(prompt, &options),
        };
        Ok(Reply::new(stream?.progress(reporter(report)), Abort::new(aborted)))
    }
}

#[wasm_bindgen]
impl Model {
    pub fn plan(&self) -> JsValue {
        to_js(&memory::plan(self.inner.plan()))
    }

    pub fn memory(&self) -> JsValue {
        to_js(&memory::report(&self.inner.memory()))
    }

    pub fn timeline(&self) -> JsValue {
        to_js(&self.inner.load_timeline().iter().map(memory::sample).collect())
    }

    #[wasm_bindgen(js_name = keepExperts)]
    pub async fn keep_experts(&self, request: &str) -> Result<()> {
        let request = Field::parse("the request", request)?;
        let (layer, experts) = (request.get("layer").whole()?, request.get("experts").list(Field::whole)?);
        Ok(self.inner.keep_experts_async(layer, &experts, request.get("pin").flag()?).await?)
    }

    #[wasm_bindgen(getter, js_name = hasTokenizer)]
    pub fn has_tokenizer(&self) -> bool {
        self.inner.tokenizer().is_ok()
    }

    #[wasm_bindgen(js_name = cacheBytes)]
    pub fn cache_bytes(&self, tokens: usize) -> f64 {
        self.inner.info().cache_bytes(tokens, self.kv_type) as f64
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode(&Field::parse("the text", text)?.text()?)?)
    }

    pub fn decode(&self, ids: &str) -> Result<String> {
        Ok(self.inner.decode(&Field::parse("tokenIds", ids)?.list(Field::whole)?)?)
    }

    pub fn tokenize(&self, request: &Input) -> Result<Vec<u32>> {
        Ok(self.inner.tokenize(Request::parse(request)?.prompt)?.ids)
    }

    /// Gives the prompt's `text` beside its `tokenIds`.
    pub fn tokenized(&self, request: &Input) -> Result<JsValue> {
        let tokenized = self.inner.tokenize(Request::parse(request)?.prompt)?;
        Ok(to_js(&object(vec![("text", tokenized.text.into()), ("tokenIds", tokenized.ids.into())])))
    }

    /// `json` is `{ tokenIds, adapter }`.
    pub async fn score(&self, json: &str, aborted: Promise) -> Result<Vec<f32>> {
        let request = Field::parse("the request", json)?;
        let (ids, adapter) = (request.get("tokenIds").list(Field::whole)?, request::adapter(&request.get("adapter"))?);
        let scores = pin!(self.inner.score_async(&ids, adapter.as_ref().map(|(name, scale)| (&name[..], *scale))));
        Ok(Abort::new(aborted).or_fail(scores).await??)
    }

    /// This model is the reference. `json` is the text that both read, or null for the usual one.
    pub async fn compare(&self, other: Self, json: &str) -> Result<JsValue> {
        let prompt = self.inner.comparison_prompt(Field::parse("the text", json)?.value.as_str())?;
        Ok(watch::comparison(&self.inner.compare_async(&other.inner, prompt).await?))
    }

    #[wasm_bindgen(js_name = clearCache)]
    pub fn clear_cache(&self) {
        self.inner.clear_cache();
    }

    pub async fn logits(&self, request: Input, aborted: Promise) -> Result<Vec<f32>> {
        let Request { prompt, additions: Additions { adapter, .. }, .. } = Request::parse(&request)?;
        let logits = pin!(async {
            let Some((name, scale)) = adapter else { return self.inner.logits_async(prompt, go_on).await };
            let mut sequence = self.inner.sequence();
            sequence.set_adapter(&name, scale)?;
            sequence.read_async(&prompt, Reading::Logits, go_on).await
        });
        Ok(Abort::new(aborted).or_fail(logits).await??)
    }

    /// `report` is told how much of the prompt is read.
    pub fn reply(&self, request: &Input, report: Function, aborted: Promise) -> Result<Reply> {
        self.start(request, report, aborted, None)
    }

    #[wasm_bindgen(js_name = replyAfter)]
    pub fn reply_after(&self, request: &Input, report: Function, aborted: Promise, after: &Snapshot) -> Result<Reply> {
        self.start(request, report, aborted, Some(after))
    }

    /// Takes a draft model, or lets go of it. Replies keep the one that they began with.
    #[wasm_bindgen(js_name = setDraft)]
    pub fn set_draft(&self, draft: Option<Self>) -> Result<()> {
        let draft = draft.map(|draft| draft.inner);
        draft.iter().try_for_each(|draft| self.inner.check_draft(draft))?;
        self.draft.replace(draft);
        Ok(())
    }
}
