//! Which of a repository's files an id stands for.

use std::collections::BTreeSet;

use blueshift_formats::{gguf::Parts, rdrr::MANIFEST};

use crate::{local::is_named_gguf, parts};

pub(super) const DEFAULT_TAG: &str = "Q4_K_M";

/// Whether an id with no tag means the repository as a Hugging Face or RDRR folder, and not one of its GGUF files.
pub(super) fn is_folder(names: &BTreeSet<String>) -> bool {
    let has = |ending| names.iter().any(|name| name.ends_with(ending));
    has(".safetensors") || (names.contains(MANIFEST) && has(".bin")) || model_ggufs(names).next().is_none()
}

/// The GGUF file, or first part, for a tag: a type or any file's name. With none, the default type or the only model.
pub(super) fn gguf<'a>(names: &'a BTreeSet<String>, tag: Option<&str>) -> Option<&'a str> {
    let named = tag.and_then(|tag| names.get(tag)).map(String::as_str).filter(|name| !is_later_part(name));
    let only = || model_ggufs(names).next().filter(|_| tag.is_none() && model_ggufs(names).count() == 1);
    named.or_else(|| tagged(names, tag.unwrap_or(DEFAULT_TAG))).or_else(only)
}

/// The shortest tag that picks `name`.
pub(super) fn tag_of<'a>(names: &BTreeSet<String>, name: &'a str) -> &'a str {
    let stem = parts::parse(name).map_or(name.trim_end_matches(".gguf"), |(stem, ..)| stem);
    let mut endings = stem.rmatch_indices(['-', '.', '/']).map(|(at, _)| &stem[at + 1..]).chain([stem]);
    endings.find(|tag| !tag.is_empty() && gguf(names, Some(tag)) == Some(name)).unwrap_or(name)
}

/// Leaves out the projectors for pictures, which are GGUF files too, and the later parts of split models.
pub(super) fn model_ggufs(names: &BTreeSet<String>) -> impl Iterator<Item = &str> {
    let ggufs = names.iter().map(String::as_str).filter(|name| is_named_gguf(name));
    ggufs.filter(|name| !name.contains("mmproj") && !is_later_part(name))
}

fn is_later_part(name: &str) -> bool {
    matches!(Parts::parse_name(name), Some((_, 2..)))
}

/// The file whose name ends in `tag` as a word: `F16` is not `BF16`. The number of a part may follow. The plainest name
/// wins.
fn tagged<'a>(names: &'a BTreeSet<String>, tag: &str) -> Option<&'a str> {
    let tag = tag.to_ascii_lowercase();
    let ends_in_tag = |stem: &str| {
        stem.strip_suffix(tag.trim_end_matches(".gguf")).is_some_and(|rest| !rest.ends_with(char::is_alphanumeric))
    };
    let fits = |name: &&str| {
        let name = name.to_ascii_lowercase();
        ends_in_tag(name.trim_end_matches(".gguf"))
            || Parts::parse_name(&name).is_some_and(|(stem, _)| ends_in_tag(stem))
    };
    model_ggufs(names).filter(fits).min_by_key(|name| name.len())
}
