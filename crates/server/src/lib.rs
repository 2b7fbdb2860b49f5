//! Internal to Blueshift: the HTTP server of its command line.

pub mod dialect;
