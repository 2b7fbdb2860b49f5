//! When a model is loaded and unloaded.
//!
//! Nothing can deadlock, since the holder of the gate waits only for the users of a model that is loaded, and they never
//! wait for the gate.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout_at};

use super::{Lease, Models, Slot, room::unloadable, slot::User};
use crate::error::{Result, blocking};

/// Between tries at loading a model again, after its device was lost. Each is twice the last.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(30)];

impl Models {
    /// The model, once it is loaded. A caller that gives up leaves no work behind but a load that has begun.
    pub async fn lease(&self, slot: &Arc<Slot>) -> Result<Lease> {
        let _waiter = slot.wait();
        if slot.is_lost() {
            self.discard(slot).await;
        }
        let user = slot.enter().await;
        match slot.resident() {
            Some(loaded) => Ok(Lease { loaded, _user: user }),
            None => self.load(slot.clone(), user).await,
        }
    }

    async fn load(&self, slot: Arc<Slot>, user: User) -> Result<Lease> {
        let turn = slot.loading.clone().lock_owned().await;
        if let Some(loaded) = slot.resident() {
            return Ok(Lease { loaded, _user: user });
        }
        let gate = Arc::new(self.gate.clone().lock_owned().await);
        let (loader, metrics) = (self.make_room(&slot, &gate).await?, self.metrics.clone());
        blocking(move || {
            let _held = (turn, gate);
            let loaded = Arc::new(slot.offer.recipe.load(&loader).map_err(unloadable)?);
            metrics.count_load(&slot.offer.name);
            slot.fill(loaded.clone());
            Ok(Lease { loaded, _user: user })
        })
        .await
    }

    /// Unloads a model whose device was lost. Its replies fail with their next step.
    async fn discard(&self, slot: &Slot) {
        let _gate = self.gate.lock().await;
        if slot.is_lost() {
            let alone = slot.users.clone().write_owned().await;
            tracing::warn!("the device of {} has failed, so the model will be loaded again", slot.offer.name);
            slot.unload(alone).await;
        }
    }

    /// Unloads a model when it has been idle, and loads it again when its device was lost. It sleeps in between.
    pub(super) async fn tend(self: Arc<Self>, slot: Arc<Slot>) {
        let [mut pause, longest] = PAUSES;
        let expiry = || slot.resident().and(self.idle).and_then(|idle| slot.used_at().checked_add(idle));
        let has_expired = || expiry().is_some_and(|expiry| expiry <= Instant::now());
        loop {
            if slot.is_lost() {
                self.discard(&slot).await;
            } else if slot.is_due.load(Relaxed) {
                let Err(error) = self.lease(&slot).await.map(drop) else {
                    pause = PAUSES[0];
                    continue;
                };
                tracing::warn!("{error}; trying again in {pause:?}");
                sleep(pause).await;
                pause = longest.min(2 * pause);
            } else if has_expired() && !slot.is_busy() {
                let _gate = self.gate.lock().await;
                if let Some(alone) = slot.users.clone().try_write_owned().ok().filter(|_| has_expired()) {
                    slot.unload(alone).await;
                }
            } else if let Some(expiry) = expiry().filter(|_| !slot.is_busy()) {
                _ = timeout_at(expiry, slot.left.notified()).await;
            } else {
                slot.left.notified().await;
            }
        }
    }
}
