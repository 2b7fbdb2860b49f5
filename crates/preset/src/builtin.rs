//! The presets that need no file.

const ALL: [(&str, &str); 8] = [
    ("default", include_str!("../presets/default.json")),
    ("modes/debug", include_str!("../presets/modes/debug.json")),
    ("modes/bench", include_str!("../presets/modes/bench.json")),
    ("modes/production", include_str!("../presets/modes/production.json")),
    ("modes/low-memory", include_str!("../presets/modes/low-memory.json")),
    ("modes/embedding", include_str!("../presets/modes/embedding.json")),
    ("modes/trace-layers", include_str!("../presets/modes/trace-layers.json")),
    ("model/qwen3-5-linear-attn-debug", include_str!("../presets/model/qwen3-5-linear-attn-debug.json")),
];

/// The names of the built-in presets.
pub fn built_in_names() -> Vec<&'static str> {
    ALL.iter().map(|&(name, _)| name).collect()
}

/// The full name and the text of one. `modes/` may be left out, and `.json` added.
pub(crate) fn find(name: &str) -> Option<(&'static str, &'static str)> {
    let name = name.strip_suffix(".json").unwrap_or(name);
    ALL.into_iter().find(|&(known, _)| known == name || known.strip_prefix("modes/") == Some(name))
}
