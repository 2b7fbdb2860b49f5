//! How a model sees: which of a prompt's tokens are a picture's, and the tower that turns its pixels into their vectors.
//!
//! A picture's tokens all have one id. What tells them apart travels beside the ids, as a list of [`Placed`] pictures.

mod blueprint;
mod gather;
mod placed;
mod spread;
mod tower;

use std::sync::OnceLock;

pub use blueprint::Blueprint;
pub use gather::{gather, picture_in};
pub use placed::{Placed, position};
pub use spread::Spread;
pub use tower::Encoders;

use crate::{Error, ErrorKind, Model, Result, load::TowerLoader, memory::Meters};

/// The tower of a model whose family has one. Its weights are loaded when the first picture is to be read.
pub struct Vision {
    pub loader: TowerLoader,
    pub blueprint: OnceLock<Blueprint>,
    pub seat: async_lock::Mutex<Seat>,
    /// For each of the encoders.
    pub meters: [Meters; 2],
}

/// What one caller at a time has of a tower.
#[derive(Default)]
pub struct Seat {
    pub encoders: Option<Encoders>,
    /// Whether its weights have been taken out of the memory budget.
    pub is_budgeted: bool,
}

impl Vision {
    pub fn new(loader: TowerLoader) -> Self {
        Self { loader, blueprint: OnceLock::new(), seat: Default::default(), meters: Default::default() }
    }

    /// The tower's description, or why there is none. An `mmproj` file on the Hub is downloaded now.
    pub fn blueprint(&self) -> Result<&Blueprint> {
        match self.blueprint.get() {
            Some(blueprint) => Ok(blueprint),
            None => self.loader.open_late().map(|blueprint| self.blueprint.get_or_init(|| blueprint)),
        }
    }
}

impl Model {
    /// Refuses a model that cannot see.
    pub(crate) fn blueprint(&self) -> Result<&Blueprint> {
        let blind = || {
            let message = format!(
                "a {} model cannot see pictures; leave them out, or use Qwen 3.5 or Qwen3-VL",
                self.info().family
            );
            Error::new(ErrorKind::Unsupported, message)
        };
        self.0.engine.vision.get().ok_or_else(blind)?.blueprint()
    }
}
