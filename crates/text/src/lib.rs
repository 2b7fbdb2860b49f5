//! Internal to Blueshift: tokenizers, chat templates and streaming text
