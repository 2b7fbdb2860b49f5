//! The library as its callers see it. The binary needs no file of the repository, so it can be carried to a machine
//! with a GPU.

mod adapter_files;
mod adapters;
mod batching;
#[cfg(feature = "grammar")]
mod constraints;
mod conversations;
mod converting;
mod embeddings;
mod families;
mod faults;
#[path = "../../../../fuzz/src/lib.rs"]
mod fuzz;
mod loading;
mod mangled;
mod memory;
#[path = "../../examples/family/olmo2.rs"]
mod olmo2;
mod openai;
mod pictures;
mod presets;
mod probes;
mod rdrr;
mod reference;
mod replies;
mod sequences;
mod snapshots;
mod speculation;
mod support;
mod tools;
mod writing;
