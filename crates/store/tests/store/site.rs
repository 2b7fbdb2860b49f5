//! Models at plain URLs.

use blueshift_store::{Settings, open};
use pollster::block_on;

use crate::{
    Bench, assert_fails, file, files, folder, long,
    mock::{Fault, Files, LARGE, Quirk, Quirk::*},
    read,
};

const WEIGHTS: &str = "model.safetensors";

const SERVERS: [&[Quirk]; 9] = [
    &[],
    &[NoHead],
    &[NoValidator],
    &[IgnoresRanges],
    &[PageForAbsent],
    &[ForbidsAbsent],
    &[NoLength],
    &[NoLength, IgnoresRanges],
    &[NoLength, IgnoresRanges, NoValidator, NoHead, PageForAbsent],
];

fn version(number: u8) -> Files {
    files([("config.json", &[b'0' + number]), (WEIGHTS, &long(number)), ("empty", b""), ("tokenizer.json", &long(9))])
}

fn serve(quirks: &[Quirk], model: Files) -> (Bench, String) {
    let bench = Bench::new(&[]);
    bench.mock.state().quirks = quirks.into();
    let url = bench.mock.publish("m", model);
    (bench, url)
}

#[test]
fn any_server_gives_a_folder_that_is_kept_checked_and_replaced() {
    for quirks in SERVERS {
        let (bench, url) = serve(quirks, version(1));
        let names = ["config.json", WEIGHTS, "empty", "tokenizer.json", "manifest.json", "chat_template.jinja"];
        let assert_is = |settings: &Settings, model: Files| {
            let folder = folder(&url, settings);
            names
                .iter()
                .for_each(|&name| assert!(file(&*folder, name) == Ok(model.get(name).cloned()), "{quirks:?} {name}"));
            let bytes = model.values().map(|content| content.len() as u64).sum();
            drop(folder);
            assert_eq!(bench.list(), [(url.clone(), bytes)], "{quirks:?}");
        };
        let whole_fetches = || bench.requests().into_iter().filter(|r| r.contains("GET") && !r.contains(" from "));
        assert_is(&bench.settings, version(1));
        bench.requests();
        assert_is(&bench.offline(), version(1));
        assert_eq!(bench.requests(), [""; 0]);
        assert_is(&bench.settings, version(1));
        assert_eq!(whole_fetches().count(), 0, "{quirks:?}");

        let mut newer = version(2);
        newer.insert("chat_template.jinja".into(), b"added".into());
        bench.mock.publish("m", newer.clone());
        assert_is(&bench.settings, newer.clone());
        assert!(!whole_fetches().any(|request| request.contains("tokenizer.json")), "{quirks:?}");
        for refusal in ["503 No", "404 No", "401 No"] {
            bench.mock.state().refusal = Some(refusal);
            assert_is(&bench.settings, newer.clone());
        }
    }
}

#[test]
fn a_long_file_of_which_nothing_is_said_is_fetched_each_time() {
    let model = |last| files([("m.gguf", &[long(0).repeat(11), vec![last]].concat())]);
    let (bench, url) = serve(&[NoLength, IgnoresRanges, NoValidator], model(1));
    let last = |settings| read(format!("{url}/m.gguf"), settings, "").unwrap().unwrap().pop();
    assert_eq!(last(&bench.settings), Some(1));
    bench.mock.publish("m", model(2));
    let offline = bench.offline();
    assert_eq!([last(&offline), last(&bench.settings), last(&offline)], [Some(1), Some(2), Some(2)]);
}

#[test]
fn two_versions_are_never_mixed() {
    for quirks in SERVERS {
        let (bench, url) = serve(quirks, version(1));
        let opened = folder(&url, &bench.settings);
        bench.mock.publish("m", version(2));
        assert_fails(file(&*opened, WEIGHTS), "has changed on the server during the download");
        drop(opened);
        assert_fails(read(&url, &bench.offline(), WEIGHTS), "HF_HUB_OFFLINE");
        assert_eq!(read(&url, &bench.settings, WEIGHTS), Ok(Some(long(2))));
        assert_eq!(read(&url, &bench.offline(), "config.json"), Ok(Some(b"2".into())));
    }
}

#[test]
fn an_update_that_fails_leaves_the_old_version_and_its_start_is_not_kept_for_a_third() {
    let (bench, url) = serve(&[], version(1));
    read(&url, &bench.settings, WEIGHTS).unwrap();
    bench.mock.publish("m", version(2));
    bench.mock.state().faults = vec![(WEIGHTS, Fault::BreakAt(50_000), 7)];
    assert_fails(read(&url, &bench.settings, WEIGHTS), "broke off");
    assert_eq!(read(&url, &bench.offline(), WEIGHTS), Ok(Some(long(1))));
    assert_eq!(read(&url, &bench.offline(), "config.json"), Ok(Some(b"1".into())));

    bench.mock.publish("m", version(3));
    assert_eq!(read(&url, &bench.settings, WEIGHTS), Ok(Some(long(3))));
    assert_eq!(bench.list(), [(url, 1 + long(3).len() as u64)]);
}

#[test]
fn a_gguf_is_known_by_its_magic_number() {
    for quirks in SERVERS {
        let parts = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
        let model = files([
            ("download", &long(0)),
            ("text.gguf", b"no model"),
            ("folder.gguf/config.json", b"{}"),
            (parts[0], LARGE),
            (parts[1], &long(1)),
        ]);
        let (bench, url) = serve(quirks, model);
        for settings in [&bench.settings, &bench.offline()] {
            assert_eq!(read(format!("{url}/download"), settings, ""), Ok(Some(long(0))));
            assert_eq!(read(format!("{url}/{}", parts[0]), settings, "-00002-of-00002.gguf"), Ok(Some(long(1))));
            assert_eq!(read(format!("{url}/folder.gguf"), settings, "config.json"), Ok(Some(b"{}".into())));
        }
        assert_fails(read(format!("{url}/text.gguf"), &bench.settings, ""), "text.gguf is not a GGUF file");
        assert_fails(read(format!("{url}/absent"), &bench.settings, ""), "neither a GGUF file nor a folder");
        let cause = [(PageForAbsent, "is a web page"), (ForbidsAbsent, "HTTP 403")]
            .into_iter()
            .find(|(quirk, _)| quirks.contains(quirk));
        assert_fails(
            read(format!("{url}/absent.gguf"), &bench.settings, ""),
            cause.map_or("HTTP 404", |(_, cause)| cause),
        );
        assert_eq!(bench.list().len(), 3);
    }
}

#[test]
fn shards_are_as_new_as_their_manifest_and_may_lie_in_a_sibling() {
    let shard = "shard_00000.bin";
    let (bench, url) = serve(&[NoValidator], files([("manifest.json", b"1"), (shard, &long(1))]));
    let variant = bench.mock.publish("variant", files([("manifest.json", b"{}")]));
    let from_sibling = |settings| {
        let folder = folder(format!("{variant}/manifest.json"), settings);
        file(&*block_on(folder.sibling("m")).unwrap().unwrap(), shard)
    };
    assert_eq!(from_sibling(&bench.settings), Ok(Some(long(1))));
    bench.requests();
    assert_eq!(read(&url, &bench.settings, shard), Ok(Some(long(1))));
    assert!(!bench.requests().concat().contains(shard));

    let offline = bench.offline();
    bench.mock.publish("m", files([("manifest.json", b"2"), (shard, &long(2))]));
    assert_eq!([from_sibling(&bench.settings), from_sibling(&offline)], [Ok(Some(long(2))), Ok(Some(long(2)))]);
    assert_eq!(read(&url, &bench.settings, "shard_00001.bin"), Ok(None));
    bench.mock.publish("m", files([("shard_00001.bin", LARGE)]));
    assert_eq!(read(&url, &bench.settings, "shard_00001.bin"), Ok(Some(LARGE.into())));

    let folder = folder(&variant, &bench.settings);
    assert!(block_on(folder.sibling("absent")).unwrap().is_none() && block_on(folder.sibling("..")).is_err());
    assert_fails(file(&*folder, "../m/manifest.json"), "leaves the model's folder");
}

#[test]
fn secrets_go_to_their_own_server_and_nowhere_else() {
    let (bench, url) = serve(&[], version(1));
    let signed = |signature: &str| format!("{}?token={signature}", url.replace("//", "//me:s3cret@"));
    read(signed("s3cret"), &bench.settings, WEIGHTS).unwrap();
    let requests = bench.requests();
    assert!(requests.iter().all(|request| request.contains("?token=s3cret +login")), "{requests:?}");
    assert_eq!(read(signed("another"), &bench.offline(), WEIGHTS), Ok(Some(long(1))));
    assert_eq!(bench.list()[0].0, url);

    // The other port is another origin.
    let redirect = format!("302 Found\r\nLocation: {}/m/tokenizer.json", bench.mock.hub).leak();
    bench.mock.state().faults = vec![("tokenizer.json", Fault::Answer(redirect), 1)];
    assert_eq!(read(signed("s3cret"), &bench.settings, "tokenizer.json"), Ok(Some(long(9))));
    assert!(bench.requests().contains(&"hub GET /m/tokenizer.json".into()));

    for refusal in
        ["401 No", "403 No", "500 No", "302 Found\r\nLocation: /?token=s3cret", "302 Found\r\nLocation: x://s3cret"]
    {
        bench.mock.state().refusal = Some(refusal);
        let message = open(signed("s3cret").replace("/m?", "/n?"), &bench.settings).err().unwrap().to_string();
        assert!(!message.contains("s3cret") && message.contains("/n"), "{message}");
    }
}

#[test]
fn models_that_differ_in_their_query_are_kept_apart_under_names_without_it() {
    let (bench, url) = serve(&[], Files::new());
    for seed in [1, 2] {
        bench.mock.publish("m", files([("get", &long(seed))]));
        read(format!("{url}/get?id=s3cret{seed}"), &bench.settings, "").unwrap();
    }
    bench.requests();
    let names = bench.list().into_iter().map(|(name, _)| name).inspect(|name| assert!(!name.contains("s3cret")));
    let mut models: Vec<_> = names.map(|name| read(name, &bench.settings, "").unwrap().unwrap()).collect();
    models.sort();
    assert!(models == [long(1), long(2)] && bench.requests().is_empty());
}

#[test]
fn a_compressed_file_is_refused() {
    let (bench, url) = serve(&[], version(1));
    bench.mock.state().faults = vec![(WEIGHTS, Fault::Answer("200 OK\r\nContent-Encoding: gzip"), usize::MAX)];
    assert_fails(read(url, &bench.settings, WEIGHTS), "is sent compressed");
}

#[test]
fn names_have_no_secrets_and_links_to_the_hub_are_ids() {
    for (model, name) in [
        ("HTTP://me:s3cret@Host.test:80/a b/m.gguf?token=s3cret#top", "http://host.test/a%20b/m.gguf"),
        ("https://host.test/m/manifest.json?X-Amz-Signature=s3cret", "https://host.test/m"),
        ("https://host.test/m/./n/../model-00001-of-00002.safetensors", "https://host.test/m"),
        ("https://me:s3/cret@host.test/m", "the URL"),
        ("ftp://me:s3cret@host.test/m", "the URL"),
        ("https://huggingface.co/a/b", "a/b"),
        ("https://huggingface.co/a/b/blob/main/config.json", "a/b"),
        ("https://hf.co/a/b/tree/refs%2Fpr%2F1", "a/b@refs/pr/1"),
        ("https://huggingface.co/a/b/resolve/v1/q/m.gguf?download=true", "a/b@v1:q/m.gguf"),
        ("https://huggingface.co/a/b/tree/main/models/m", "https://huggingface.co/a/b/resolve/main/models/m"),
        ("folder/m.gguf", "folder/m.gguf"),
    ] {
        assert_eq!(blueshift_store::name(model.as_ref()), name);
    }
}

/// The cases are those of RFC 3986, 5.4.1.
#[test]
fn a_relative_redirect_is_followed_with_the_login() {
    let (bench, url) = serve(&[], files([("c/d.gguf", LARGE)]));
    let url = format!("{}/c/d.gguf?q", url.replace("//", "//me:s3cret@"));
    let same_host = bench.mock.storage.replace("http:", "") + "/g";
    for (location, target) in [
        ("g", "/m/c/g"),
        ("/g", "/g"),
        (&same_host, "/g"),
        ("?y", "/m/c/d.gguf?y"),
        ("g?y#s", "/m/c/g?y"),
        ("../../g", "/g"),
    ] {
        bench.mock.state().refusal = Some(format!("302 Found\r\nLocation: {location}").leak());
        assert_fails(read(&url, &bench.settings, ""), "too many redirects");
        assert_eq!(bench.requests()[1], format!("storage GET {target} +login from 0"));
    }
}
