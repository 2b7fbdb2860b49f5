//! An HTTP address, with its secrets kept apart from what may be shown.

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ureq::http::Uri;

/// What people leave unescaped in a URL, and a request cannot hold.
const UNSENDABLE: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}').add(b'|').add(b'\\').add(b'^');
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Not `Debug`, since the login and the query may be secrets.
#[derive(Clone)]
pub(crate) struct Url {
    /// The scheme, host and port, in lower case, with no default port.
    pub origin: String,
    /// Escaped. Empty, or starts with `/`.
    pub path: String,
    /// Escaped, with no `?`.
    pub query: String,
    /// The `Authorization` header that a user and password before the host stand for.
    pub login: Option<String>,
}

impl Url {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split('#').next()?.split_once("://")?;
        let scheme = scheme.to_ascii_lowercase();
        let default_port = [("http", ":80"), ("https", ":443")].into_iter().find(|(known, _)| *known == scheme)?.1;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        let origin = format!("{scheme}://{}", host.strip_suffix(default_port).unwrap_or(host).to_ascii_lowercase());

        let uri: Uri = origin.parse().ok()?;
        let has_port = uri.host().filter(|name| !name.is_empty())? != uri.authority()?.as_str();
        let login = user.map(|user| {
            let pair = if user.contains(':') { user.into() } else { format!("{user}:") };
            format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&pair))))
        });
        let [path, query] = [&without_dots(path), query].map(|part| utf8_percent_encode(part, UNSENDABLE).to_string());
        (has_port == uri.port().is_some()).then_some(Self { origin, path, query, login })
    }

    /// The address with nothing secret in it.
    pub fn shown(&self) -> String {
        format!("{}{}", self.origin, self.path)
    }

    /// What is asked for.
    pub(super) fn target(&self) -> String {
        let [slash, mark] = [(self.path.is_empty(), "/"), (!self.query.is_empty(), "?")]
            .map(|(is_needed, text)| if is_needed { text } else { "" });
        format!("{}{slash}{mark}{}", self.shown(), self.query)
    }

    /// A file in this folder, with the same login and query. `name` may have several parts.
    pub fn join(&self, name: &str) -> Self {
        name.split('/').fold(self.clone(), Self::push)
    }

    /// Adds one part to the path, even if it has a `/`.
    pub fn push(self, part: &str) -> Self {
        Self { path: format!("{}/{}", self.path.trim_end_matches('/'), utf8_percent_encode(part, RESERVED)), ..self }
    }

    /// The folder that this is in, and its name there.
    pub fn split(&self) -> (Self, String) {
        let (folder, name) = self.path.rsplit_once('/').unwrap_or_default();
        (Self { path: folder.into(), ..self.clone() }, percent_decode_str(name).decode_utf8_lossy().into())
    }

    /// Where a redirect leads. The login stays with its origin.
    pub(super) fn follow(&self, location: &str) -> Option<Self> {
        let is_absolute = location.split(['/', '?']).next()?.ends_with(':');
        let next = Self::parse(&match location.as_bytes() {
            _ if is_absolute => location.into(),
            [b'/', b'/', ..] => format!("{}:{location}", self.origin.split(':').next()?),
            [b'/', ..] => format!("{}{location}", self.origin),
            [b'?', ..] => format!("{}{location}", self.shown()),
            _ => format!("{}/{location}", self.split().0.shown()),
        })?;
        let kept = self.login.clone().filter(|_| next.origin == self.origin);
        Some(Self { login: next.login.or(kept), ..next })
    }
}

fn without_dots(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').skip(1) {
        match part {
            "." => {}
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.iter().flat_map(|part| ["/", part]).collect()
}
