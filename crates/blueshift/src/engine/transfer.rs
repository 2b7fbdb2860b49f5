//! Takes a pin's pages and slots off the device, and puts them back.

use blueshift_graph::{BackendError, Place};

use super::{Adaptation, Pin};
use crate::{
    Error, Result,
    cache::{History, Origin, Rotation},
    schedule::Text,
    vision::Placed,
};

/// Some state on its way to or from the device.
pub enum Parcel<'a> {
    /// Comes first.
    Rotation(Rotation),
    /// The values of a page with so many tokens, or of a slot.
    Values(Place, usize, &'a mut [f32]),
}

impl Pin {
    /// Gives `each` all the state of a snapshot of `len` tokens, if the pin holds it, and says whether it does.
    pub async fn export(
        &self,
        len: usize,
        adapter: Option<&Adaptation>,
        each: &mut dyn FnMut(Parcel<'_>) -> Result<()>,
    ) -> Result<bool> {
        // While the device is held nothing is written, so pages keep their contents even if they are freed.
        let mut device = self.engine.device().await;
        let (places, rotation) = {
            let cache = &self.engine.books().scheduler.cache;
            let history = &cache.pinned[&self.id];
            let is_current = history.len() == len && history.origin.adapter == adapter.map(Adaptation::origin);
            (history.places(&cache.stock.layout).filter(|_| is_current), history.rotation)
        };
        let Some(places) = places else { return Ok(false) };
        each(Parcel::Rotation(rotation))?;
        for (place, tokens) in places {
            let mut values = device.backend.read_state(place).await.map_err(Error::backend)?;
            each(Parcel::Values(place, tokens, &mut values))?;
        }
        Ok(true)
    }

    /// Fills the pin with what `next` gives for each place, of which only the kind counts. With no room, the pin stays
    /// empty.
    pub async fn import(
        &self,
        text: &Text,
        rotation: Rotation,
        adapter: Option<&Adaptation>,
        next: &mut dyn FnMut(Place) -> Result<Vec<f32>>,
    ) -> Result<()> {
        let mut device = self.engine.device().await;
        let origin = Origin { adapter: adapter.map(Adaptation::origin), import: Some(self.id) };
        let (history, places, mut has_room) = {
            let cache = &mut self.engine.books().scheduler.cache;
            let needs = History::snapshot_needs(&cache.stock.layout, text.tokens.len());
            while !cache.stock.has_room(&needs) && cache.evict() {}
            let has_room = cache.stock.has_room(&needs);
            let mut history = History::blank(&mut cache.stock, origin, rotation, &text.tokens);
            history.pictures = text.pictures.iter().map(Placed::stamp).collect();
            let places = history.places(&cache.stock.layout).expect("a blank history has them all");
            (history, places, has_room)
        };
        let filled = places.into_iter().try_for_each(|(place, _)| {
            let values = next(place)?;
            match if has_room { device.backend.write_state(place, &values) } else { Ok(()) } {
                Err(BackendError::OutOfMemory(_)) => has_room = false,
                written => written.map_err(Error::backend)?,
            }
            Ok(())
        });

        let cache = &mut self.engine.books().scheduler.cache;
        if has_room && filled.is_ok() {
            cache.stock.confirm();
            cache.pin(self.id, history);
        } else {
            history.free(&mut cache.stock);
            cache.stock.shrink();
        }
        filled
    }
}
