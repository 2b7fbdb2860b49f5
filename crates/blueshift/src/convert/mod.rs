//! Writes a model in another format or type.

mod weight_type;

pub use weight_type::WeightType;
