//! Run language models on any GPU and on SIMD CPUs
