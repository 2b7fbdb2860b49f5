//! Runs texts a few at a time: through an encoder as one step, or through the engine as requests that share its steps.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use blueshift_graph::{BackendError, Encoder, Limits, PAGE_TOKENS, Row, Token};

use super::{Pool, Pooling, tokens::Tokens};
use crate::{
    Error, Model, Result,
    schedule::{Goal, Request, Reuse, Want},
};

/// The rows that a step is filled to. A longer text has a step to itself.
pub const STEP_ROWS: usize = 512;

/// Each text takes a page however short it is.
const STEP_PAGES: usize = 64;

/// A model's encoder. Calls take turns at it, step by step.
pub struct Encoding {
    encoder: async_lock::Mutex<Encoder>,
    limits: Limits,
    is_lost: AtomicBool,
}

impl Encoding {
    pub fn new(encoder: Encoder) -> Self {
        Self { limits: encoder.limits(), encoder: encoder.into(), is_lost: AtomicBool::new(false) }
    }

    /// Whether its device has failed.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    async fn pool(
        &self,
        model: &Model,
        texts: &[Tokens],
        pools: &mut [Pool],
        interrupt: &Arc<AtomicBool>,
    ) -> Result<()> {
        let row = |(index, &id)| Row::new(Token::Id(id), index);
        let sequences = Vec::from_iter(texts.iter().map(|text| (0..).zip(&text.ids).map(row).collect()));
        let width = model.info().hidden;
        let types = model.0.readout.token_types.as_ref().map(|table| {
            // RoBERTa has one type for all.
            let (first, second) = (&table[..width], table.get(width..2 * width).unwrap_or(table));
            let rows = |text: &Tokens| {
                (0..text.ids.len())
                    .map(|index| if index < text.typed_from { first } else { second })
                    .collect::<Vec<_>>()
            };
            Vec::from_iter(texts.iter().flat_map(rows)).concat()
        });
        let states = self.encoder.lock().await.encode(&sequences, types.as_deref().as_slice(), interrupt).await;
        let states = states.map_err(|error| {
            self.is_lost.fetch_or(matches!(error, BackendError::Device(_)), Relaxed);
            if matches!(error, BackendError::Interrupted) { Error::cancelled() } else { Error::backend(error) }
        })?;
        let mut rest = &states[..];
        for (text, pool) in texts.iter().zip(pools) {
            let own = rest.split_off(..text.ids.len() * width).expect("each token has a row");
            own[pool.rows.start * width..pool.rows.end * width].chunks(width).for_each(|row| pool.add(row));
        }
        Ok(())
    }
}

impl Model {
    /// The vector of each text, after the dense layers.
    pub(super) async fn vectors(
        &self,
        mut texts: &[Tokens],
        pooling: Pooling,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::with_capacity(texts.len());
        while !texts.is_empty() {
            let step = texts.split_off(..self.sharing_a_step(texts)).expect("they are among the texts");
            let mut pools =
                Vec::from_iter(step.iter().map(|text| Pool::new(pooling, text.pooled_from..text.ids.len())));
            match &self.0.encoding {
                Some(encoding) => encoding.pool(self, step, &mut pools, interrupt).await?,
                None => self.pool_causally(step, &mut pools, interrupt).await?,
            }
            for pool in pools {
                vectors.push(self.0.readout.apply(pool.finish())?);
            }
        }
        Ok(vectors)
    }

    /// How many of the first texts do: at least one.
    fn sharing_a_step(&self, texts: &[Tokens]) -> usize {
        let limits = self.0.encoding.as_ref().map(|encoding| encoding.limits);
        let (most_rows, most_pages) =
            limits.map_or((STEP_ROWS, STEP_PAGES), |own| (own.rows.min(STEP_ROWS), own.pages.min(STEP_PAGES)));
        let (mut rows, mut pages) = (0, 0);
        let fits = |text: &&Tokens| {
            (rows, pages) = (rows + text.ids.len(), pages + text.ids.len().div_ceil(PAGE_TOKENS));
            rows <= most_rows && pages <= most_pages
        };
        texts.iter().take_while(fits).count().max(1)
    }

    /// It neither uses nor fills the cache, so no earlier call has a part in the result.
    async fn pool_causally(&self, texts: &[Tokens], pools: &mut [Pool], interrupt: &AtomicBool) -> Result<()> {
        let submit = |(text, pool): (&Tokens, &Pool)| {
            let goal = Goal::Read { first: pool.rows.start, want: Want::Hidden };
            self.0.engine.submit(Request::new(text.ids[..pool.rows.end].to_vec(), Reuse::Never, goal), None)
        };
        for (task, pool) in Vec::from_iter(texts.iter().zip(&*pools).map(submit)).into_iter().zip(pools) {
            let mut add = |mut row: Vec<f32>| {
                self.0.final_norm.iter().for_each(|norm| norm.apply(&mut row));
                pool.add(&row);
            };
            if !task.read(async || !interrupt.load(Relaxed), &mut add).await? {
                return Err(Error::cancelled());
            }
        }
        Ok(())
    }
}
