//! Damaged files, as the folder of a model.

use std::{collections::BTreeMap, io, sync::Arc};

use blueshift_formats::{Folder, Pending, Source};
use pollster::block_on;

pub struct Damaged {
    /// Those of the folder `base` beside it have `../base/` before their names.
    pub files: BTreeMap<String, Arc<dyn Source>>,
    /// Whether to go on to what is slow.
    pub is_deep: bool,
}

impl Damaged {
    /// All of a file, if it is still there.
    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        let file = self.files.get(name)?;
        let mut bytes = vec![0; file.size() as usize];
        block_on(file.read(0, &mut bytes)).ok().map(|()| bytes)
    }
}

#[track_caller]
fn assert_inside(name: &str) {
    let leaves = |part: &str| ["", ".", ".."].contains(&part.trim()) || part.contains(['\\', ':', '\0']);
    assert!(!name.split('/').any(leaves), "a parser asked for {name:?}");
}

impl Folder for Damaged {
    fn open<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Source>>>> {
        assert_inside(name);
        Box::pin(async move { Ok(self.files.get(name).cloned()) })
    }

    fn prefetch<'a>(&'a self, names: &'a [&'a str]) -> Pending<'a, io::Result<()>> {
        names.iter().for_each(|name| assert_inside(name));
        Box::pin(async { Ok(()) })
    }

    fn sibling<'a>(&'a self, name: &'a str) -> Pending<'a, io::Result<Option<Arc<dyn Folder>>>> {
        assert_inside(name);
        assert!(!name.contains('/'), "a parser asked for the folder {name:?}");
        let start = format!("../{name}/");
        let files =
            self.files.iter().filter_map(|(name, file)| Some((name.strip_prefix(&start)?.into(), file.clone())));
        let sibling = Self { files: files.collect(), is_deep: self.is_deep };
        Box::pin(async { Ok((!sibling.files.is_empty()).then(|| Arc::new(sibling) as Arc<dyn Folder>)) })
    }
}
