//! Tells a path from a Hub id and from a URL.

use std::path::Path;

use crate::{Error, Result, http::Url, hub::Id, site::Link};

pub(crate) enum Address {
    Path,
    Hub(Id),
    Site(Link),
}

impl Address {
    pub fn parse(model: &Path) -> Result<Self> {
        let text = model.to_string_lossy();
        if !is_url(model) {
            return Ok(Id::parse(&text).filter(|_| !model.exists()).map_or(Self::Path, Self::Hub));
        }
        let (text, fragment) = text.trim().split_once('#').unwrap_or((text.trim(), ""));
        let mut link = Link::new(Url::parse(text).ok_or(Error::BadUrl { what: "the model's URL" })?, fragment);
        if is_hub(&link.url.origin) {
            if let Some(id) = Id::of_page(&link.url.path) {
                return Ok(Self::Hub(id));
            }
            link.url.path = file_of_page(&link.url.path);
        }
        Ok(Self::Site(link))
    }
}

/// Any scheme counts, so that the password in one that is not supported is not shown as part of a path.
pub(crate) fn is_url(model: &Path) -> bool {
    let is_scheme = |scheme: &str| scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    model.to_string_lossy().trim().split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

fn is_hub(origin: &str) -> bool {
    origin
        .split_once("://")
        .is_some_and(|(_, host)| matches!(host.trim_start_matches("www."), "huggingface.co" | "hf.co"))
}

/// Where the Hub serves the file or folder that a page shows.
fn file_of_page(path: &str) -> String {
    let mut parts: Vec<_> = path.split('/').collect();
    if let Some(view @ &mut ("blob" | "tree")) = parts.get_mut(3) {
        *view = "resolve";
    }
    parts.join("/")
}
