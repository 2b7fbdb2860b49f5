//! The Hub's HTTP protocol.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Id, id::is_commit};
use crate::{
    Error, Result, Settings,
    download::Remote,
    http::{Client, Patience, Reply, Request, Url},
};

const MAX_LISTING_BYTES: u64 = 64 << 20;

/// The calls for one repository.
pub(super) struct Api {
    pub client: Client,
    repository: String,
}

impl Api {
    pub fn new(settings: &Settings, repository: &str) -> Self {
        Self { client: Client::new(settings.clone()), repository: repository.into() }
    }

    /// The commit of a revision, and the names of its files.
    pub fn list(&self, revision: &str, patience: Patience) -> Result<(String, BTreeSet<String>)> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let what = Id { repository: self.repository.clone(), revision: revision.into(), tag: None }.to_string();
        let url = self.url(&format!("api/models/{}/revision", self.repository))?.push(revision);
        let json =
            self.client.retry(&what, patience, || match self.client.send(&Request::get(&url, &what, patience))? {
                reply if reply.status() == 200 => reply.read(MAX_LISTING_BYTES),
                reply => Err(self.refusal(&reply, &what).into()),
            })?;
        match serde_json::from_slice(&json) {
            Ok(Info { sha, siblings }) if is_commit(&sha) => {
                Ok((sha, siblings.into_iter().map(|s| s.rfilename).collect()))
            }
            _ => Err(Error::transfer(&what, "the server's answer is not a Hub's")),
        }
    }

    pub fn describe(&self, commit: &str, name: &str) -> Result<Remote> {
        let what = format!("{}/{name}", self.repository);
        let url = self.url(&format!("{}/resolve/{commit}/{name}", self.repository))?;
        let request = Request::head(&url, &what, Patience::Full);
        let reply = self.client.retry(&what, request.patience, || self.client.send(&request))?;
        if reply.status() >= 400 {
            return Err(self.refusal(&reply, &what));
        }
        let either = |linked, plain| reply.header(linked).or(reply.header(plain));
        let key = either("x-linked-etag", "etag").unwrap_or_default().trim_start_matches("W/").trim_matches('"');
        let size = either("x-linked-size", "content-length").and_then(|size| size.parse().ok());
        if size.is_none() || !is_key(key) {
            return Err(Error::transfer(&what, "the server gives no usable size and hash"));
        }
        Ok(Remote { name: name.into(), what, url, key: key.into(), size, validator: None })
    }

    pub fn refusal(&self, reply: &Reply, what: &str) -> Error {
        let has_token = self.client.settings.token.is_some();
        let token = if has_token { "check that HF_TOKEN may read it" } else { "set HF_TOKEN" };
        let reason = match (reply.status(), reply.header("x-error-code")) {
            (_, Some("GatedRepo")) => format!("is gated; accept the terms on the model's page on the Hub, and {token}"),
            (_, Some("RevisionNotFound")) => "does not exist; name a branch, tag or commit of the repository".into(),
            // To a stranger, the Hub answers 401 for a private repository and for an absent one alike.
            (status @ (401 | 403 | 404), _) => format!(
                "is neither a local path nor available on the Hub (HTTP {status}); check the spelling, or if it is \
                 private or gated, {token}"
            ),
            (status, _) => return Error::transfer(what, format!("the server answered HTTP {status}")),
        };
        Error::refused(what, reason)
    }

    fn url(&self, path: &str) -> Result<Url> {
        Ok(Url::parse(&self.client.settings.endpoint).ok_or(Error::BadUrl { what: "HF_ENDPOINT" })?.join(path))
    }
}

/// Whether a tag is safe as the name of a blob.
pub(super) fn is_key(tag: &str) -> bool {
    (1..=128).contains(&tag.len()) && tag.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}
