//! Gives up work in the middle of a step, which may be a long one.

use std::{future::poll_fn, pin::Pin, task::Poll};

use js_sys::Promise;
use wasm_bindgen_futures::JsFuture;

use crate::{Failure, Result};

/// A caller's wish to end a call.
pub struct Abort(Option<JsFuture>);

impl Abort {
    /// The host settles the promise on an abort, and else after the call, which frees what listens to it.
    pub fn new(aborted: Promise) -> Self {
        Self(Some(aborted.into()))
    }

    /// The result of `work`, or `None` the first time that it has to wait after the abort.
    pub async fn unless<T>(&mut self, mut work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
        poll_fn(|context| {
            if let Poll::Ready(result) = work.as_mut().poll(context) {
                return Poll::Ready(Some(result));
            }
            let told = self.0.take_if(|aborted| Pin::new(aborted).poll(context).is_ready());
            if told.is_some() { Poll::Ready(None) } else { Poll::Pending }
        })
        .await
    }

    /// The same, where an abort is a failure.
    pub async fn or_fail<T>(&mut self, work: Pin<&mut impl Future<Output = T>>) -> Result<T> {
        self.unless(work).await.ok_or_else(|| Failure::new("aborted", "the call was aborted".into()))
    }
}
