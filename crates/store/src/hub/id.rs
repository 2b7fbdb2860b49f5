//! The syntax of a Hub id: `owner/name[@revision][:tag]`.

use std::fmt;

use percent_encoding::percent_decode_str;

use crate::local::is_named_gguf;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Id {
    /// `owner/name`, of characters that are safe in a URL and in a file name.
    pub repository: String,
    pub revision: String,
    pub tag: Option<String>,
}

impl Id {
    /// `None` for what can only be meant as a path, so that a mistyped one is not sent to the Hub.
    pub fn parse(text: &str) -> Option<Self> {
        let (text, tag) = text.split_once(':').map_or((text, None), |(text, tag)| (text, Some(tag)));
        let (repository, revision) = text.split_once('@').unwrap_or((text, "main"));
        let (owner, name) = repository.split_once('/')?;
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
                // The cache joins owner and name with two dashes.
                && !word.contains("--")
        };
        let is_id = is_word(owner) && is_word(name) && !is_named_gguf(name) && !revision.is_empty() && tag != Some("");
        is_id.then(|| Self { repository: repository.into(), revision: revision.into(), tag: tag.map(Into::into) })
    }

    /// The id that the path of one of the Hub's pages stands for: that of a repository, or of a GGUF file in one.
    pub fn of_page(path: &str) -> Option<Self> {
        let path = percent_decode_str(path).decode_utf8().ok()?;
        let (owner, name, revision, file) = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            [owner, name] => (owner, name, "main".into(), String::new()),
            [owner, name, "tree" | "blob" | "resolve", ref rest @ ..] => {
                let (revision, file) = rest.split_at_checked(if rest.starts_with(&["refs", "pr"]) { 3 } else { 1 })?;
                (owner, name, revision.join("/"), file.join("/"))
            }
            _ => return None,
        };
        let id = Self::parse(&format!("{owner}/{name}@{revision}"))?;
        (file.is_empty() || is_named_gguf(&file)).then(|| Self { tag: (!file.is_empty()).then_some(file), ..id })
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repository)?;
        if self.revision != "main" {
            write!(f, "@{}", self.revision)?;
        }
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))
    }
}

pub(crate) fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_told_from_paths() {
        let id = Id::parse("a-1/B_2.5@refs/pr/3:Q4_K_M").unwrap();
        assert_eq!((&*id.repository, &*id.revision, id.tag.as_deref()), ("a-1/B_2.5", "refs/pr/3", Some("Q4_K_M")));
        assert_eq!(Id::parse("a/b").unwrap().revision, "main");
        for path in
            ["a", "./a", "../a", "/a", "a/", "a/b/c", "a/..", "~/a", "a/b.gguf", "a b/c", "C:/a", "a/b@", "a/b:"]
        {
            assert_eq!(Id::parse(path), None, "{path}");
        }
    }
}
