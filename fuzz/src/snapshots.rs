//! Snapshots of each kind of state. The checksum is made after the damage, and one that is accepted is used.

use std::sync::Arc;

use blueshift::{
    Model, Picture, Prompt,
    internal::{Files, Reading},
};
use blueshift_testkit::{Seer, case, seer, sha256};
use pollster::block_on;
use serde_json::{Value, json};

use super::{
    Refusal, Sample, Verdict,
    file::{File, items, number},
    folder::Damaged,
    models::loader,
};

const FILE: &str = "snapshot";
/// Where the version, the fingerprints and the adapter's scale begin.
const OFFSETS: [usize; 3] = [8, 12, 76];
const CHECKSUM_BYTES: usize = 32;

pub fn all() -> Vec<Sample> {
    let mut all = Vec::new();
    let load = |files| block_on(loader(Files::Folder(Arc::new(files))).load_async()).unwrap();
    for name in ["gemma3", "lfm2", "mamba", "qwen35", "phi3-crossing", "llama-dynamic", "deepseek-v2"] {
        let model = load(case(name).files());
        all.extend([3, 100].map(|len| sample(name, &model, &Prompt::ids(Vec::from_iter(4..4 + len)))));
    }
    for name in ["qwen3-vl", "qwen35-vl"] {
        let picture = || Picture::from_rgba(64, 64, vec![200; 4 * 64 * 64]).unwrap();
        let prompt = Prompt::ids([5, Seer::PLACE, 6, Seer::PLACE, 7]).image(picture()).image(picture());
        all.push(sample(name, &load(seer(name).files()), &prompt));
    }
    all
}

fn sample(name: &str, model: &Model, prompt: &Prompt) -> Sample {
    let mut sequence = model.sequence();
    block_on(sequence.read_async(prompt, Reading::Nothing, async || true)).unwrap();
    let saved = block_on(sequence.snapshot().to_bytes_async()).unwrap();

    let mut rest = &saved[OFFSETS[2]..];
    let mut word = |skipped: u32| {
        let bytes = rest.split_off(..skipped as usize + 4).unwrap();
        u32::from_le_bytes(*bytes.last_chunk().unwrap())
    };
    let (version, scale, value_bytes) = (saved[OFFSETS[0]], word(0), word(0));
    let (tokens, mut pictures, mut rgb) = (Vec::from_iter((0..word(0)).map(|_| word(0))), Vec::new(), 0);
    for _ in 0..if version > 1 { word(0) } else { 0 } {
        let picture @ [_, width, height] = [word(rgb), word(0), word(0)];
        pictures.push(picture);
        rgb = 3 * width * height;
    }
    let rotation = [word(rgb), word(0)];
    let tree = json!({
        "words": [version, scale, value_bytes], "tokens": tokens, "pictures": pictures, "rotation": rotation,
        "state": rest.len() - CHECKSUM_BYTES,
    });

    let (model, file) = (model.clone(), File::tree(tree, write));
    Sample::new(name, [(FILE.into(), file)], move |files| read(&model, &saved[OFFSETS[1]..OFFSETS[2]], &files))
}

/// All but the fingerprints and the checksum.
fn write(tree: &Value) -> (Vec<u8>, u64) {
    let words = |value| Vec::from_iter(items(value).iter().flat_map(|word| (number(word) as u32).to_le_bytes()));
    let count = |value| (items(value).len() as u32).to_le_bytes().to_vec();
    let (tokens, pictures) = (&tree["tokens"], &tree["pictures"]);
    let mut parts = vec![b"BLUESNAP".to_vec(), words(&tree["words"]), count(tokens), words(tokens)];
    parts.extend((tree["words"][0] != 1).then(|| count(pictures)));
    for picture in items(pictures) {
        let rgb = number(&picture[1]).saturating_mul(number(&picture[2])).saturating_mul(3);
        parts.extend([words(picture), vec![200; rgb.min(1 << 16) as usize]]);
    }
    parts.push(words(&tree["rotation"]));
    (parts.concat(), number(&tree["state"]).min(1 << 20))
}

fn read(model: &Model, fingerprints: &[u8], files: &Damaged) -> Verdict {
    let mut bytes = files.bytes(FILE).unwrap_or_default();
    let at = OFFSETS[1].min(bytes.len());
    bytes.splice(at..at, fingerprints.iter().copied());
    let digits = sha256(&bytes);
    bytes.extend((0..CHECKSUM_BYTES).map(|at| u8::from_str_radix(&digits[2 * at..][..2], 16).unwrap()));

    model.clear_cache();
    let (snapshot, mut sequence) = (block_on(model.snapshot_from_bytes_async(&bytes))?, model.sequence());
    sequence.restore(&snapshot)?;
    // The state is not one that the model made, so it may overflow.
    _ = block_on(sequence.read_async(&Prompt::ids([5]), Reading::Logits, async || true)).map_err(Refusal::from);
    if files.is_deep {
        block_on(snapshot.to_bytes_async())?;
    }
    Ok(())
}
