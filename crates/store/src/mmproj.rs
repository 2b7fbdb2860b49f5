//! Finds the file with a GGUF model's vision tower, which is published beside the model's own.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{Result, Settings, address::Address, hub, local::is_named_gguf};

/// Words in the name of such a file that say nothing of its model. The most exact types come first.
const FILLERS: [&str; 9] = ["f16", "bf16", "f32", "fp16", "q8", "0", "mmproj", "model", "gguf"];

/// What [`open`](crate::open) takes for the `mmproj` file in the folder or the repository of a GGUF model. Nothing is
/// downloaded.
pub fn find_mmproj(model: &Path, settings: &Settings) -> Result<Option<PathBuf>> {
    Ok(match Address::parse(model)? {
        Address::Path => beside(model),
        Address::Hub(id) => hub::find_mmproj(&id, settings)?.map(|id| id.to_string().into()),
        Address::Site(_) => None,
    })
}

fn beside(model: &Path) -> Option<PathBuf> {
    let entries = fs::read_dir(model.with_file_name(".")).ok()?;
    let names: Vec<_> = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    Some(model.with_file_name(choose(model.file_name()?.to_str()?, names.iter().map(String::as_str))?))
}

/// One folder may hold many models. So the file must not be named for another, and is best named for this one.
pub(crate) fn choose<'a>(model: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let own = words(model);
    let ranked = names.filter(|name| is_named_gguf(name)).filter_map(|name| {
        let (mut words, filler) = (words(name), |word: &String| FILLERS.iter().position(|known| known == word));
        let exactness = words.iter().filter_map(filler).min().filter(|_| words.iter().any(|word| word == "mmproj"))?;
        words.retain(|word| filler(word).is_none());
        words.iter().all(|word| own.contains(word)).then_some((usize::MAX - words.len(), exactness, name))
    });
    ranked.min().map(|(.., name)| name)
}

fn words(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::choose;

    #[test]
    fn the_file_is_the_models_own_and_the_most_exact() {
        let of = |model, names: &'static str| choose(model, names.split(' '));
        let plain = "Qwen3.5-4B-Q4_K_M.gguf mmproj-BF16.gguf mmproj-F16.gguf mmproj-F32.gguf mmproj.txt";
        assert_eq!(of("Qwen3.5-4B-Q4_K_M.gguf", plain), Some("mmproj-F16.gguf"));
        let mixed = "mmproj-model-f16.gguf mmproj-Qwen3VL-2B-Instruct-Q8_0.gguf Qwen3VL-4B-Instruct.mmproj-f16.gguf";
        assert_eq!(of("Qwen3VL-2B-Instruct-Q4_K_M.gguf", mixed), Some("mmproj-Qwen3VL-2B-Instruct-Q8_0.gguf"));
        assert_eq!(of("qwen3vl-4b-instruct.gguf", mixed), Some("Qwen3VL-4B-Instruct.mmproj-f16.gguf"));
        assert_eq!(of("Qwen3.5-4B-Q4_K_M.gguf", "mmproj-Qwen3.5-9B-F16.gguf Qwen3.5-4B-F16.gguf"), None);
    }
}
