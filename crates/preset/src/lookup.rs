//! From a name to the places where its preset may be. Paths and URLs are only text here.

use blueshift_formats::Quoted;

use crate::builtin;

const SEPARATORS: &[char] = if cfg!(windows) { &['/', '\\'] } else { &['/'] };

/// Where a preset may be.
pub(crate) enum Place {
    BuiltIn {
        name: &'static str,
        text: &'static str,
    },
    /// A path or a URL.
    Host(String),
}

/// The places to try, in order. `parent` is the location of the file that has the name, which is empty for a text.
pub(crate) fn places(name: &str, parent: Option<&str>) -> Result<Vec<Place>, String> {
    let base = parent.unwrap_or_default();
    let is_absolute = name.starts_with(['/', '\\']) || scheme(name).is_some();
    if is_absolute && is_remote(base) && !is_remote(name) {
        return Err(format!("a preset from a URL may not name a local file, as {} does", Quoted(name)));
    }
    let location = if is_absolute { tidy(name) } else { tidy(&format!("{}{name}", folder(base))) };
    let mut places = vec![Place::Host(location)];
    if let Some((full_name, text)) = builtin::find(name) {
        // Whoever types `debug.json` means their own file, if they have one.
        let is_own_file = parent.is_none() && name.ends_with(".json");
        places.insert(is_own_file.into(), Place::BuiltIn { name: full_name, text });
    }
    Ok(places)
}

/// Whether a location is on the web. A host may take any other for a file.
pub(crate) fn is_remote(location: &str) -> bool {
    let is_web = |scheme: &str| scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    scheme(location).is_some_and(|scheme| is_web(scheme) && location[scheme.len()..].starts_with("://"))
}

/// That of a URL, or the letter of a drive.
fn scheme(location: &str) -> Option<&str> {
    let (scheme, rest) = location.split_once(':')?;
    let is_word = !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphabetic());
    (is_word && rest.starts_with(['/', '\\'])).then_some(scheme)
}

/// The root, which `..` never leaves; the path; and a URL's query.
fn split(location: &str) -> (&str, &str, &str) {
    let start = scheme(location).map_or(0, |scheme| scheme.len() + 1);
    if start > 2 && location[start..].starts_with("//") {
        let (address, query) = location.split_at(location.find(['?', '#']).unwrap_or(location.len()));
        let path = address[start + 2..].find('/').map_or(address.len(), |slash| start + 3 + slash);
        return (&address[..path], &address[path..], query);
    }
    let path = location[start..].trim_start_matches(SEPARATORS);
    (&location[..location.len() - path.len()], path, "")
}

/// Up to the last separator, and with it.
fn folder(location: &str) -> String {
    let (root, path, _) = split(location);
    format!("{root}{}", &path[..path.rfind(SEPARATORS).map_or(0, |last| last + 1)])
}

/// With `.json`, and without needless dots, so that a file that is named twice is seen to be one.
fn tidy(location: &str) -> String {
    let (root, path, query) = split(location);
    let mut parts = Vec::new();
    for part in path.split(SEPARATORS) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if !root.is_empty() => {}
            _ => parts.push(part),
        }
    }
    let path = parts.join("/");
    // An ending must not become part of a host's name.
    let slash = if root.is_empty() || root.ends_with(SEPARATORS) { "" } else { "/" };
    let ending = if path.to_ascii_lowercase().ends_with(".json") { "" } else { ".json" };
    format!("{root}{slash}{path}{ending}{query}")
}
