//! The Blueshift command line
