//! A small file that is no part of a model, such as a preset. It is not cached.

use std::{fs::File, io::Read, path::Path};

use crate::{
    Error, Result, Settings,
    address::is_url,
    http::{Client, Patience, Request, Url},
};

/// Up to `limit_bytes` from a path or a URL, or `None` if nothing is there.
pub fn read_small(location: &str, limit_bytes: u64, settings: &Settings) -> Result<Option<Vec<u8>>> {
    let path = Path::new(location);
    if is_url(path) {
        return fetch(&Url::parse(location).ok_or(Error::BadUrl { what: "the URL" })?, limit_bytes, settings);
    }
    if !path.exists() || path.is_dir() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(limit_bytes).read_to_end(&mut bytes)).map_err(Error::io(path))?;
    Ok(Some(bytes))
}

fn fetch(url: &Url, limit_bytes: u64, settings: &Settings) -> Result<Option<Vec<u8>>> {
    let (client, what) = (Client::new(settings.clone()), url.shown());
    client.retry(&what, Patience::Full, || {
        let reply = client.send(&Request::get(url, &what, Patience::Full))?;
        match reply.status() {
            200 => Ok(Some(reply.read(limit_bytes)?)),
            404 | 410 => Ok(None),
            status => Err(Error::transfer(&what, format!("the server answered HTTP {status}")).into()),
        }
    })
}
