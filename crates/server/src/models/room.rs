//! Whether a model fits beside those that are loaded, and which of them makes way.

use std::sync::Arc;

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
        let shares_budget = self.memory_bytes.is_some() && (self.list.is_some() || self.slots().len() > 1);
        loop {
            let others = self.slots().iter().filter(|other| other.resident().is_some()).cloned().collect::<Vec<_>>();
            let (slot, gate, budget) = (slot.clone(), gate.clone(), self.memory_bytes);
            let plans = shares_budget || !others.is_empty();
            let (loader, plan) = blocking(move || {
                // A plan tries the GPU's memory, so the gate stays shut even if the caller leaves.
                let _held = gate;
                let loader = slot.offer.recipe.loader().map_err(unloadable)?;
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
                // Caches grow as far as a budget lets them, so each model is held to its share.
                let share = plan.filter(|_| shares_budget).map(|plan| self.need(&plan));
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
        let held: u64 = others.iter().filter_map(|other| other.resident()).map(|other| self.held(&other.model)).sum();
        !falls_back && budget.is_none_or(|budget| held + self.need(plan) <= budget)
    }

    /// A model's weights and its cache: under a budget, for a full context.
    fn need(&self, plan: &MemoryPlan) -> u64 {
        let planned = if on_cpu(plan) { plan.cpu } else { plan.gpu };
        let tokens = if self.memory_bytes.is_some() { plan.context } else { plan.context.min(USUAL_TOKENS) };
        planned.total - planned.cache + (planned.cache as f64 * (tokens as f64 / plan.context as f64)) as u64
    }

    fn held(&self, model: &Model) -> u64 {
        let now = if self.memory_bytes.is_some() { 0 } else { model.memory().cpu.total };
        self.need(model.plan()).max(now)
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
