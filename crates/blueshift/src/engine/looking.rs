//! Has the vision tower make the vectors that requests wait for. Meanwhile others' steps go on.

use std::sync::{Arc, atomic::AtomicBool};

use blueshift_graph::BackendError;
use event_listener::Event;

use super::Engine;
use crate::{
    Error, ErrorKind, Result,
    memory::Meters,
    picture::Fitted,
    schedule::JobId,
    vision::{Seat, Vision},
};

/// A GPU holds the activations for a fixed number of patches. The tower is loaded for at least so many, and for twice as
/// many as often as a picture needs.
const LEAST_PATCHES: usize = 4096;

/// Beyond so many, the activations outweigh the weights, and the tower is unloaded after the picture.
const MOST_KEPT_PATCHES: usize = 16384;

/// Wakes those who wait, however the tower is given up.
struct Wake<'a>(&'a Event);

impl Drop for Wake<'_> {
    fn drop(&mut self) {
        self.0.notify(usize::MAX);
    }
}

impl Engine {
    /// Encodes a picture that the `caller` waits for, if there is one, or waits while someone else has the tower.
    pub(super) async fn look(&self, caller: JobId) {
        let Some(vision) = self.vision.get() else { return };
        let (changed, awaited) = (self.changed.listen(), || self.books().scheduler.awaited_picture(caller));
        if awaited().is_none() {
            return;
        }
        let Some(seat) = vision.seat.try_lock() else { return changed.await };
        // A tuple drops its fields in their order.
        let mut held = (seat, Wake(&self.changed));
        // Whoever had the tower may have encoded it since.
        let Some((picture, interrupt)) = awaited() else { return };
        if let Some(vectors) = self.encode(vision, &mut held.0, &picture, &interrupt).await.transpose() {
            self.books().scheduler.supply(&picture, vectors.map(Arc::new));
        }
    }

    /// Gives `None` if it was interrupted.
    async fn encode(
        &self,
        vision: &Vision,
        seat: &mut Seat,
        picture: &Fitted,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Option<Vec<f32>>> {
        let blueprint = vision.blueprint()?;
        let (patch_side, token_side) = (blueprint.config.patch_side, blueprint.token_side());
        let [patches, tokens] = [patch_side, token_side].map(|side| picture.rgb.len() / 3 / side / side);
        if !seat.is_budgeted {
            self.books().scheduler.cede(blueprint.weight_bytes())?;
            seat.is_budgeted = true;
        }
        let loaded = seat.encoders.take().filter(|loaded| loaded.blocks.limits().rows >= patches);
        let encoders = seat.encoders.insert(match loaded {
            Some(loaded) => loaded,
            None => {
                vision.meters.iter().for_each(Meters::clear);
                vision.loader.load(blueprint, patches.next_power_of_two().max(LEAST_PATCHES), &vision.meters).await?
            }
        });

        let encoded = match encoders.blocks.limits().rows / (patches / tokens) {
            most if tokens > most => {
                let message = format!(
                    "the picture has {tokens} tokens, and this GPU takes {most} at once; scale it down, limit the \
                     tokens of a picture, or use the CPU"
                );
                Err(Error::new(ErrorKind::TooLarge, message))
            }
            _ => match encoders.encode(blueprint, picture, interrupt).await {
                Err(BackendError::Interrupted) => Ok(None),
                encoded => encoded.map(Some).map_err(Error::backend),
            },
        };
        if patches > MOST_KEPT_PATCHES || encoded.is_err() {
            seat.encoders = None;
            vision.meters.iter().for_each(Meters::clear);
        }
        encoded
    }
}
