//! GGUF models in several files.

use std::{collections::BTreeMap, sync::Arc};

use blueshift_formats::{
    Checkpoint, Result,
    gguf::{Metadata, Parts},
};
use blueshift_testkit::{Gguf, case, ready};

use crate::{LFS_POINTER, assert_refused};

const SECOND: &str = "-00002-of-00003.gguf";

fn parts() -> [Gguf; 3] {
    let parts: Vec<_> = case("llama").gguf().split(3).into_iter().map(|(_, part)| part).collect();
    parts.try_into().unwrap()
}

/// Opens the model with other bytes, or none, as its second part.
fn open_with(second: Option<Vec<u8>>) -> Result<Checkpoint> {
    let [first, _, third] = parts().map(|part| Arc::new(part.bytes()));
    let mut later = BTreeMap::from([("-00003-of-00003.gguf".to_owned(), third)]);
    later.extend(second.map(|bytes| (SECOND.into(), Arc::new(bytes))));
    ready(Checkpoint::from_gguf_parts(&Parts { first, later: Some(Arc::new(later)) }))
}

#[test]
fn the_parts_give_what_the_whole_file_does() {
    let mut merged = case("llama").gguf();
    merged.metadata.insert("split.count", 0);
    let whole = ready(Checkpoint::from_gguf(Arc::new(merged.bytes()))).unwrap();
    let split = open_with(Some(parts()[1].bytes())).unwrap();
    let contents = |checkpoint: &Checkpoint| -> Vec<_> {
        checkpoint.tensors().map(|(name, t)| (name.to_owned(), t.shape.clone(), ready(t.to_f32()).unwrap())).collect()
    };
    assert_eq!(split.config(), whole.config());
    assert!(contents(&split) == contents(&whole));
}

#[test]
fn a_missing_part_is_named() {
    assert_refused(open_with(None), &["part 2 of 3", "missing", SECOND]);
    assert_refused(ready(Checkpoint::from_gguf(Arc::new(parts()[0].bytes()))), &["part 2 of 3", "missing"]);
}

#[test]
fn a_later_part_points_to_the_first() {
    let (second, words) = (Arc::new(parts()[1].bytes()), ["part 2 of 3", "-00001-of-00003.gguf"]);
    assert_refused(ready(Checkpoint::from_gguf(second.clone())), &words);
    assert!(ready(Metadata::read(second)).unwrap_err().to_string().contains(words[1]));
}

#[test]
fn a_part_that_does_not_belong_is_refused() {
    let [first, second, third] = parts();
    let changed = |change: &dyn Fn(&mut Gguf)| {
        let mut part = second.clone();
        change(&mut part);
        part.bytes()
    };
    let wrong: [(Vec<u8>, &[&str]); 9] = [
        (third.bytes(), &[SECOND, "it is part 3 of 3", "should be part 2 of 3"]),
        (changed(&|part| part.metadata.insert("split.count", 4)), &[SECOND, "part 2 of 4"]),
        (changed(&|part| part.metadata.insert("split.tensors.count", 999)), &[SECOND, "999 tensors"]),
        (case("llama").gguf().bytes(), &[SECOND, "no part of a split model"]),
        (changed(&|part| part.tensors.push(first.tensors[0].clone())), &[SECOND, "also has", &first.tensors[0].0]),
        (changed(&|part| part.tensors.truncate(1)), &["its parts have", "should have"]),
        (second.bytes()[..5000].to_vec(), &[SECOND, "truncated"]),
        (LFS_POINTER.to_vec(), &[SECOND, "git lfs pull"]),
        (b"<html>".to_vec(), &[SECOND, "does not start with"]),
    ];
    for (bytes, words) in wrong {
        assert_refused(open_with(Some(bytes)), words);
    }
}

#[test]
fn only_the_usual_ending_marks_a_part() {
    assert_eq!(Parts::parse_name("q/m-Q8_0-00002-of-00013.gguf"), Some(("q/m-Q8_0", 2)));
    for name in ["m.gguf", "m-1-of-3.gguf", "m-+0001-of-00003.gguf", "m-00001-of-00003.bin", "ééééééééééé.gguf"]
    {
        assert_eq!(Parts::parse_name(name), None, "{name}");
    }
}
