//! Internal to Blueshift: the wgpu back end.
//!
//! Loading uploads the weights and lowers the graph once, to a flat list of dispatches of WGSL kernels. A step writes one
//! small buffer and replays the list, leaving out the dispatches that are for steps of another shape.
//!
//! Every kernel runs within WebGPU's default limits. [`Tuning`] alone decides what a better device gets.

mod adapter;
mod backend;
mod device;
mod kernel;
mod lower;
mod pace;
mod part;
mod pipeline;
mod pipeline_cache;
mod profile;
mod readback;
mod replay;
mod shelves;
mod state;
mod step;
mod threads;
mod tuning;
mod weights;

pub use adapter::{Adapter, Info, Kind};
pub use backend::{Gpu, STEPS_IN_FLIGHT, Setup};
pub use device::Device;
pub use state::max_pages;
pub use tuning::{MatrixUnits, Thin, Tile, Tuning, UnitTile};
pub use weights::device_bytes;
pub use wgpu;

type Result<T> = std::result::Result<T, blueshift_graph::BackendError>;
