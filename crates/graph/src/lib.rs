//! Internal to Blueshift: the model graph, the step and the back-end trait.
//!
//! A model describes itself once through a [`Scope`]. [`Graph::optimized`] fuses the description into a few coarse ops
//! per layer. A [`Backend`] compiles that once and then runs any number of [`Step`]s. Nothing here knows of model
//! families or devices.

mod adapter;
mod backend;
mod builder;
mod encoder;
mod fit;
mod ir;
mod kv_type;
mod meter;
mod part;
mod passes;
mod relay;
pub mod sampling;
mod step;
mod watch;

pub use adapter::{Adapted, Adapter, Update};
pub use backend::{Backend, BackendError, Limits, MaybeSend, Outcome, Place, Ticket};
pub use builder::{BuildError, DeltaInputs, Heads, Routes, ScanInputs, Scope, describe, describe_encoder};
pub use encoder::Encoder;
pub use fit::Targets;
pub use ir::{
    Activation, Attention, Bank, Cache, Conv, Delta, Epilogue, Function, Graph, Groups, HeadOrder, Linear, Node, Norm,
    Op, Origin, Pairing, Rope, Rotation, Routing, Rows, Scan, Scoring, Segment, Stretch, Stretches, Tap, Value, Weight,
};
pub use kv_type::KvType;
pub use meter::{Gauge, Held, Meter, Readings};
pub use part::{Part, Pause};
pub use passes::{Buffers, CachedBank, Division, Placement};
pub use relay::Relay;
pub use step::{CELLS, Output, PAGE_TOKENS, PageTable, Row, Sample, Sequence, Slots, Step, Token};
pub use watch::{Launch, See, Watch};
