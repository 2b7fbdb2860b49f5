//! Internal to Blueshift: model families
