//! The URL of a model, and the name that it is shown and stored under.

use blueshift_formats::{
    adapter::{PEFT_SETTINGS, PEFT_WEIGHTS},
    rdrr::MANIFEST,
};

use crate::{download::sha256, http::Url, local::is_named_json};

const VARIANT: &str = "query-";

/// Parameters that say who may read a file, and not which file it is: those of S3, Google, CloudFront and Azure.
const CREDENTIALS: [&str; 8] = ["auth", "authorization", "jwt", "expires", "policy", "key-pair-id", "download", "sig"];
const CREDENTIAL_STARTS: [&str; 2] = ["x-amz-", "x-goog-"];
const CREDENTIAL_ENDS: [&str; 9] =
    ["signature", "token", "secret", "password", "accessid", "accesskeyid", "apikey", "api_key", "api-key"];

#[derive(Clone)]
pub(crate) struct Link {
    /// With no `/` at its end.
    pub url: Url,
    /// Whether it was written as only a folder can be.
    pub is_folder: bool,
    /// Whether it is a name that stands for a query, so that there is no asking the server.
    pub lacks_query: bool,
    /// Tells apart the models that differ only in their query.
    variant: Option<String>,
}

impl Link {
    pub fn new(url: Url, fragment: &str) -> Self {
        let (folder, name) = url.split();
        // People paste the link of a file that they see in a model's folder.
        let is_folder = matches!(&*name, "" | MANIFEST | "config.json" | "model.safetensors.index.json")
            || matches!(&*name, PEFT_SETTINGS | PEFT_WEIGHTS)
            || (name.starts_with("model") && name.ends_with(".safetensors"));
        let mut url = if is_folder { folder } else { url };
        url.path.truncate(url.path.trim_end_matches('/').len());

        let is_azure = url.query.split('&').any(|pair| pair.starts_with("sig="));
        let pairs = url.query.split('&').filter(|pair| !pair.is_empty() && !is_credential(pair, is_azure));
        let variant = pairs.map(String::from).reduce(|all, pair| all + "&" + &pair).map(|all| sha256(all)[..12].into());
        let named = fragment.strip_prefix(VARIANT).filter(|_| variant.is_none()).map(String::from);
        Self { url, is_folder, lacks_query: named.is_some(), variant: variant.or(named) }
    }

    /// Has nothing secret in it, and is the same for a URL that is signed anew.
    pub fn name(&self) -> String {
        self.url.shown() + &self.variant.as_ref().map_or(String::new(), |variant| format!("#{VARIANT}{variant}"))
    }

    /// Whether it is that of an adapter's manifest, which can have any name, and has its files beside it.
    pub fn is_manifest(&self) -> bool {
        !self.is_folder && is_named_json(&self.url.path)
    }

    /// The folder beside this one.
    pub fn sibling(&self, name: &str) -> Self {
        Self { url: self.url.split().0.push(name), is_folder: true, ..self.clone() }
    }
}

fn is_credential(pair: &str, is_azure: bool) -> bool {
    let name = pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
    CREDENTIALS.contains(&&*name)
        || CREDENTIAL_STARTS.iter().any(|start| name.starts_with(start))
        || CREDENTIAL_ENDS.iter().any(|end| name.ends_with(end))
        || (is_azure && name.starts_with('s') && name.len() <= 5)
}
