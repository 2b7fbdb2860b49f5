//! Whether a model fits beside those that are loaded, and which of them makes way.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use blueshift::{DeviceKind, ErrorKind, Loader, MemoryPlan, Model, openai::ApiError};
use tokio::sync::OwnedMutexGuard;

use super::{Models, Slot};
use crate::{
    Failure,
    error::{Result, blocking, refusal},
};

/// With no budget, a model is counted with a cache for so many tokens, or with what it holds if that is more.
const USUAL_TOKENS: usize = 4096;

impl Models {
    /// Unloads models until that of `slot` fits, or is alone: idle ones first, and of those the least recently used.
    pub(super) async fn make_room(&self, slot: &Arc<Slot>, gate: &Arc<OwnedMutexGuard<()>>) -> Result<Loader> {
        loop {
            let others = self.slots().iter().filter(|other| other.resident().is_some()).cloned().collect::<Vec<_>>();
            let (own, gate, budget) = (slot.clone(), gate.clone(), self.memory_bytes);
            let plans = !others.is_empty() || budget.is_some() && self.offers() > 1;
            let (loader, plan) = blocking(move || {
                // A plan tries the GPU's memory, so the gate stays shut even if the caller leaves.
                let _held = gate;
                let loader = own.offer.recipe.loader().map_err(unloadable)?;
                let loader = budget.into_iter().fold(loader, Loader::memory);
                let plan = plans.then(|| loader.plan());
                Ok((loader, plan))
            })
            .await?;
            let plan = match plan {
                // On the CPU a plan takes no account of other models, so unloading them would not help it.
                Some(Err(error)) if error.kind() != ErrorKind::TooLarge || !uses_gpu(&others) => {
                    return Err(unloadable(error.into()));
                }
                plan => plan.and_then(Result::ok).filter(MemoryPlan::is_whole),
            };
            let fits = plan.as_ref().is_some_and(|plan| self.fits(plan, &others));
            let Some(oldest) = others.iter().min_by_key(|other| (other.is_busy(), other.used_at())).filter(|_| !fits)
            else {
                let share = plan.and_then(|plan| self.share(slot, &plan, &others));
                return Ok(share.into_iter().fold(loader, Loader::memory));
            };
            oldest.unload(oldest.users.clone().write_owned().await).await;
        }
    }

    fn fits(&self, plan: &MemoryPlan, others: &[Arc<Slot>]) -> bool {
        // It would have gone to the GPU too, had that not been full.
        let falls_back = on_cpu(plan) && uses_gpu(others);
        // A GPU's plan has already allowed for what the others hold.
        let budget = self.memory_bytes.or(plan.budget_bytes.filter(|_| on_cpu(plan)));
        !falls_back && budget.is_none_or(|budget| self.held(others) + self.need(plan) <= budget)
    }

    /// Caches grow as far as a budget lets them, so each model is held to a part of it: an equal one, or what it needs
    /// if that is more. Adapters come out of that part, and their size is known only once they are loaded.
    fn share(&self, slot: &Slot, plan: &MemoryPlan, others: &[Arc<Slot>]) -> Option<u64> {
        let (budget, need) = (self.memory_bytes?, self.need(plan));
        let for_adapters = if slot.offer.adapters.is_empty() { 0 } else { need / 8 };
        let wanted = (budget / self.offers().max(1) as u64).max(need + for_adapters);
        Some(wanted.min(budget - self.held(others)))
    }

    fn offers(&self) -> usize {
        self.slots().iter().filter(|slot| slot.is_offered.load(Relaxed)).count()
    }

    /// A model's weights and its cache: under a budget, for a full context.
    fn need(&self, plan: &MemoryPlan) -> u64 {
        let planned = if on_cpu(plan) { plan.cpu } else { plan.gpu };
        let tokens = if self.memory_bytes.is_some() { plan.context } else { plan.context.min(USUAL_TOKENS) };
        planned.total - planned.cache + (planned.cache as f64 * (tokens as f64 / plan.context as f64)) as u64
    }

    /// Under a budget, their shares.
    fn held(&self, slots: &[Arc<Slot>]) -> u64 {
        let each = |model: &Model| match self.memory_bytes.and(model.plan().budget_bytes) {
            Some(share) => share,
            None => self.need(model.plan()).max(model.memory().cpu.total),
        };
        slots.iter().filter_map(|slot| slot.resident()).map(|loaded| each(&loaded.model)).sum()
    }
}

fn on_cpu(plan: &MemoryPlan) -> bool {
    plan.device.kind == DeviceKind::Cpu
}

fn uses_gpu(slots: &[Arc<Slot>]) -> bool {
    slots.iter().filter_map(|slot| slot.resident()).any(|loaded| !on_cpu(loaded.model.plan()))
}

pub(super) fn unloadable(cause: Failure) -> ApiError {
    refusal(503, "model_not_loaded", cause)
}
