//! Follows `extends`, and merges what it finds. Each file is read and resolved once, however many name it.

use std::rc::Rc;

use blueshift_formats::{Fault, Pending, one_of};
use serde_json::Value;

use crate::{
    Error, Given, MOST_BYTES, Read, built_in_names,
    document::{Document, follow},
    error::printable,
    keys::EXTENDS,
    lookup::{Place, places},
};

/// Of files in all, and so of the depth; and of the names in one `extends`.
const MOST_FILES: usize = 32;

/// A file with all that it extends.
#[derive(Default)]
pub(crate) struct Merged {
    pub json: Value,
    /// Each once, the strongest last.
    documents: Vec<Rc<Document>>,
}

impl Merged {
    /// The file that gave the value at a path.
    pub fn source(&self, path: &[String]) -> &Document {
        &self.documents[self.rank(path)]
    }

    /// The number of that file, which is greater for a stronger one. An object of several files counts as the last's.
    pub fn rank(&self, path: &[String]) -> usize {
        let last = |wanted: Option<&Value>| {
            let is_wanted = |own: &Value| wanted.is_none_or(|wanted| wanted == own);
            self.documents.iter().rposition(|document| follow(&document.json, path).is_some_and(is_wanted))
        };
        last(follow(&self.json, path)).or_else(|| last(None)).unwrap_or(self.documents.len() - 1)
    }

    fn add(&mut self, json: &Value, documents: &[Rc<Document>]) {
        merge(&mut self.json, json);
        self.documents.retain(|old| !documents.iter().any(|new| Rc::ptr_eq(old, new)));
        self.documents.extend_from_slice(documents);
    }
}

fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, _) => *base = over.clone(),
    }
}

pub(crate) async fn merge_all(given: Given<'_>, read: Read<'_>) -> Result<Rc<Merged>, Error> {
    let mut walk = Walk { read, chain: Vec::new(), done: Vec::new(), bytes: 0 };
    match given {
        Given::Name(name) => walk.named(name, &|problem| Error::Missing { problem }).await,
        Given::Text { label, json } => walk.open(label, "", json.as_bytes()).await,
    }
}

struct Walk<'a> {
    read: Read<'a>,
    /// The files that wait for their parents.
    chain: Vec<Rc<Document>>,
    /// By location.
    done: Vec<(String, Rc<Merged>)>,
    bytes: usize,
}

impl Walk<'_> {
    /// `blame` places a problem where the name is written.
    async fn named(&mut self, name: &str, blame: &dyn Fn(String) -> Error) -> Result<Rc<Merged>, Error> {
        let mut tried = String::new();
        for place in places(name, self.chain.last().map(|parent| parent.location.as_str())).map_err(blame)? {
            let location = match &place {
                Place::BuiltIn { name, .. } => name,
                Place::Host(location) => location.as_str(),
            };
            if let Some((_, merged)) = self.done.iter().find(|(known, _)| known == location) {
                return Ok(merged.clone());
            }
            if self.chain.iter().any(|waiting| waiting.location == location) {
                let chain: String = self.chain.iter().map(|waiting| format!("{} -> ", waiting.name)).collect();
                return Err(blame(format!("these presets extend each other: {chain}{}", printable(location))));
            }
            if self.chain.len() + self.done.len() == MOST_FILES {
                return Err(blame(format!("a preset may be made of at most {MOST_FILES} files")));
            }
            tried = printable(location);
            let bytes = match place {
                Place::BuiltIn { text, .. } => Ok(Some(text.into())),
                Place::Host(_) => (self.read)(location.into()).await,
            };
            if let Some(bytes) = bytes.map_err(|cause| Error::Io { file: tried.clone(), cause })? {
                return self.open(location, location, &bytes).await;
            }
        }
        let names = built_in_names();
        let bare = names.iter().map(|name| name.trim_start_matches("modes/"));
        let known: Vec<_> = bare.chain(names.iter().copied()).collect();
        let hint = one_of("built-in preset", name, &known).err().filter(|_| !name.contains(['.', ':', '\\']));
        Err(blame(format!("{tried} does not exist{}", hint.map(|hint| format!(", and {hint}")).unwrap_or_default())))
    }

    /// Boxed, since it recurses.
    fn open<'a>(&'a mut self, name: &'a str, at: &'a str, bytes: &'a [u8]) -> Pending<'a, Result<Rc<Merged>, Error>> {
        Box::pin(async move {
            self.bytes += bytes.len();
            if self.bytes > MOST_BYTES {
                let problem = "it is too large: the files of a preset may have 1 MiB in all".into();
                return Err(Error::Invalid { file: printable(name), line: 1, column: 1, key: String::new(), problem });
            }
            let document = Rc::new(Document::parse(name, at, bytes)?);
            let blame = |fault: Fault| document.blame(fault.under("extends"));
            let extends = &document.json["extends"];
            let parents = parents(extends).map_err(blame)?;

            let mut merged = Merged::default();
            self.chain.push(document.clone());
            for (index, name) in parents.iter().filter_map(Value::as_str).enumerate() {
                let place = |fault: Fault| if extends.is_array() { fault.under(index) } else { fault };
                let parent = self.named(name, &|problem| blame(place(Fault::new(problem)))).await?;
                merged.add(&parent.json, &parent.documents);
            }
            self.chain.pop();
            merged.add(&document.json, std::slice::from_ref(&document));
            let merged = Rc::new(merged);
            self.done.push((at.into(), merged.clone()));
            Ok(merged)
        })
    }
}

fn parents(extends: &Value) -> Result<&[Value], Fault> {
    match extends {
        Value::Null => Ok(&[]),
        Value::Array(names) if names.len() > MOST_FILES => Err(Fault::new(format!("at most {MOST_FILES} names fit"))),
        Value::Array(names) => EXTENDS.check(extends).map(|()| names.as_slice()),
        _ => EXTENDS.check(extends).map(|()| std::slice::from_ref(extends)),
    }
}
