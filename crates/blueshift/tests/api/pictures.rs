//! Pictures, from their files to the logits, and in the caches.

use std::thread;

use blueshift::{
    Converter, Device, ErrorKind, FinishReason, KvType, Loader, Message, Model, Picture, Prompt, Source, internal::Isa,
};
use blueshift_testkit::{Scene, Seer, Tolerance, relative_l2, seer, seers};
use serde_json::json;

use crate::support::{Spy, Watch, assert_fails, gpu_takes, greedy, ids, on_cpu, source, tiny};

/// One that can go back to any token, and one that cannot.
const KINDS: [&str; 2] = ["qwen3-vl", "qwen35-vl"];

fn picture(name: &str) -> Picture {
    Picture::from_bytes(blueshift_testkit::picture(name)).unwrap()
}

/// Ten tokens by ten, all of one colour.
fn plain(red: u8) -> Picture {
    Picture::from_rgba(320, 320, [red, 0, 0, 255].repeat(320 * 320)).unwrap()
}

fn folder(name: &str) -> Loader {
    on_cpu(source(seer(name).files()))
}

fn gguf(seer: &Seer) -> Source {
    let [model, mmproj] = seer.ggufs().map(|file| Source::gguf(file.bytes()));
    model.mmproj(mmproj)
}

/// With one token for each picture's place.
fn prompt(scene: &Scene) -> Prompt {
    let mut ids = scene.expected.prompt_ids.clone();
    ids.dedup_by(|a, b| [*a, *b] == [Seer::PLACE; 2]);
    scene.pictures.iter().map(|name| picture(name)).fold(Prompt::ids(ids), Prompt::image)
}

/// Some text, a picture, and a question that depends on `seed`.
fn about(picture: Picture, seed: u64) -> Prompt {
    Prompt::ids([ids(1, 70), vec![Seer::PLACE], ids(seed, 9)].concat()).image(picture)
}

fn check(what: &str, model: &Model, scene: &Scene, tolerance: Tolerance) {
    let (what, expected) = (&format!("{what} with {:?}", scene.pictures), &scene.expected);
    assert_eq!(model.tokenize(prompt(scene)).unwrap().ids, expected.prompt_ids, "{what}");
    let logits = model.logits(prompt(scene)).unwrap();
    println!("{what}: {:.1e}", expected.logit_error(&logits));
    expected.assert_logits(what, &logits, tolerance);
    let reply = model.generate(prompt(scene), &greedy(expected.greedy_ids.len())).unwrap();
    expected.assert_greedy(what, &reply.token_ids, tolerance);
}

#[test]
fn the_oracle_sees_each_kind_of_file_as_transformers_does() {
    for seer in seers() {
        let model = folder(seer.case.name).isa(Isa::Scalar).load().unwrap();
        seer.scenes.iter().for_each(|scene| check(seer.case.name, &model, scene, Tolerance::ORACLE));
        let model = on_cpu(gguf(&seer)).isa(Isa::Scalar).load().unwrap();
        check(&format!("{}.gguf", seer.case.name), &model, &seer.scenes[0], Tolerance::ORACLE);
    }
}

#[test]
fn the_fast_cpu_sees_as_transformers_does() {
    for seer in seers() {
        let name = seer.case.name;
        check(name, &folder(name).threads(2).load().unwrap(), &seer.scenes[0], Tolerance::FLOAT);
        // The second picture is then read in three steps.
        let watch = Watch { rows: Some(64), steps_in_flight: Some(3), ..Watch::default() };
        check(name, &Spy::on(on_cpu(gguf(&seer)), watch).unwrap().0, &seer.scenes[0], Tolerance::FLOAT);
    }
}

#[test]
fn the_gpu_sees_as_transformers_does() {
    for (name, baseline) in
        [("qwen35-vl", false), ("qwen3-vl", true)].into_iter().filter(|(_, baseline)| gpu_takes(!baseline))
    {
        let model = folder(name).device(Device::Gpu).gpu_baseline(baseline).load().unwrap();
        let before = model.memory().gpu.weights;
        check(&format!("{name} on the GPU"), &model, &seer(name).scenes[0], Tolerance::FLOAT);
        assert!(model.memory().gpu.weights > before, "the tower is on the GPU too");
    }
}

#[test]
fn a_converted_model_sees_with_the_mmproj_file() {
    let (seer, directory) = (seer("qwen3-vl-moe"), tempfile::tempdir().unwrap());
    for name in ["copy.gguf", "rdrr"] {
        let path = directory.path().join(name);
        Converter::new(source(seer.files())).write(&path).unwrap();
        let alone = on_cpu(&path).load().unwrap();
        assert!(!alone.info().sees);
        assert_fails(alone.logits(prompt(&seer.scenes[0])), ErrorKind::Unsupported, "no vision tower");
        let whole = Source::from(path).mmproj(Source::gguf(seer.ggufs()[1].bytes()));
        check(name, &on_cpu(whole).isa(Isa::Scalar).load().unwrap(), &seer.scenes[0], Tolerance::ORACLE);
    }
}

#[test]
fn pictures_take_their_places_in_a_conversation() {
    let model = folder("qwen35-vl").load().unwrap();
    let (first, second, place) =
        (picture("exact.png"), picture("alpha.png"), "<|vision_start|><|image_pad|><|vision_end|>");
    let text = format!(
        "<|start|><|role|>user: {place}One<|end|><|role|>assistant: Yes<|end|><|role|>user: Two{place}?<|end|>\
         <|role|>assistant:"
    );
    let expected = model.logits(Prompt::verbatim(&text).image(first.clone()).image(second.clone())).unwrap();

    let parts = json!([{"type": "text", "text": "Two"}, {"type": "image"}, {"type": "text", "text": "?"}]);
    let last = serde_json::from_value(json!({"role": "user", "content": parts})).unwrap();
    let turns = [Message::user("One").image(first.clone()), Message::assistant("Yes"), last];
    let prompt = Prompt::messages(turns.clone()).image(second);
    assert_eq!(model.tokenize(&prompt).unwrap().text, text);
    assert_eq!(model.logits(&prompt).unwrap(), expected);
    assert_fails(model.logits(turns), ErrorKind::Input, "no picture is left");

    // A template that knows of pictures writes them itself, and a user cannot.
    let template = "{% for part in messages[0].content %}\
                    {% if part.type == 'image' %}[<|image_pad|>]{% else %}{{ part.text }}{% endif %}{% endfor %}";
    let tokenized = model.tokenize(Prompt::user("<|image_pad|>").chat_template(template).image(first.clone())).unwrap();
    assert_eq!(tokenized.text, "[<|image_pad|>]<|image_pad|>");
    assert_eq!(tokenized.ids.iter().filter(|&&id| id == Seer::PLACE).count(), 6);
    assert_eq!(model.tokenize(Prompt::verbatim("Hi").image(first)).unwrap().text, format!("{place}Hi"));
}

#[test]
fn the_cache_knows_a_picture_by_its_content() {
    for name in KINDS {
        let (model, cold) = (folder(name).load().unwrap(), folder(name).prefix_cache(0).load().unwrap());
        let cached = |prompt: Prompt| {
            let [warm, cold] = [&model, &cold].map(|model| model.generate(&prompt, &greedy(1).logprobs(1)).unwrap());
            assert!((warm.logprobs[0].chosen - cold.logprobs[0].chosen).abs() < 0.01, "{name}");
            warm.usage.cached_tokens
        };
        assert_eq!(cached(about(plain(0), 2)), 0);
        assert_eq!(cached(about(plain(0), 3)), 170, "{name}: the same picture, and another question");
        assert!(cached(about(plain(255), 2)) <= 70, "{name}: the same tokens, and another picture");
        assert!(cached(about(plain(0), 2)) >= 170, "{name}: the first is still there");
        let bare = [ids(1, 70), vec![Seer::PLACE; 100], ids(2, 9)].concat();
        assert!(cached(Prompt::ids(bare)) <= 70, "{name}: the same tokens, and no picture");
    }
}

#[test]
fn requests_with_different_pictures_share_steps() {
    for name in KINDS {
        let model = folder(name).deterministic(true).load().unwrap();
        let (prompts, options) = ([0, 255, 0].map(|red| about(plain(red), 2)), greedy(4).logprobs(1));
        let alone = prompts.each_ref().map(|prompt| model.generate(prompt, &options).unwrap().logprobs);
        assert_ne!(alone[0], alone[1]);

        // The last waits for the first, which nobody drives yet.
        model.clear_cache();
        let streams = prompts.each_ref().map(|prompt| model.stream(prompt, &options).unwrap());
        for (stream, alone) in streams.into_iter().zip(&alone).rev() {
            assert_eq!(&stream.finish().unwrap().logprobs, alone, "{name}");
        }
        model.clear_cache();
        thread::scope(|scope| {
            let threads = prompts.each_ref().map(|prompt| scope.spawn(|| model.generate(prompt.clone(), &options)));
            assert_eq!(threads.map(|thread| thread.join().unwrap().unwrap().logprobs), alone, "{name}");
        });
        let stream = model.stream(about(plain(9), 2), &options).unwrap();
        stream.canceller().cancel();
        assert_eq!(stream.finish().unwrap().finish_reason, FinishReason::Cancelled);
    }
}

#[test]
fn a_picture_that_has_made_way_is_read_again() {
    let model = folder("qwen3-vl").deterministic(true).load().unwrap();
    let (prompts, options) = ([0, 255].map(|red| about(plain(red), 2)), greedy(100).logprobs(1));
    let alone = prompts.each_ref().map(|prompt| model.generate(prompt, &options).unwrap().logprobs);

    // Two prompts fit. The first reply then grows into a page that holds a part of the second picture.
    let budget = model.memory().cpu.weights + model.info().cache_bytes(6 * 64, KvType::F16);
    let (tight, spy) = Spy::on(folder("qwen3-vl").deterministic(true).memory(budget), Watch::default()).unwrap();
    let mut streams = prompts.each_ref().map(|prompt| tight.stream(prompt, &options).unwrap());
    streams[1].next().unwrap().unwrap();
    assert_eq!(streams.map(|stream| stream.finish().unwrap().logprobs), alone);
    assert!(spy.watch().steps.iter().flat_map(|step| &step.rows).filter(|row| row.vector.is_some()).count() > 200);
}

#[test]
fn a_snapshot_keeps_its_pictures() {
    for name in KINDS {
        let (model, scene) = (folder(name).load().unwrap(), &seer(name).scenes[0]);
        // The third picture comes after the snapshot.
        let (before, after) = scene.expected.prompt_ids.split_at(125);
        let mut sequence = model.sequence();
        sequence.prefill(Prompt::ids(before).image(picture("exact.png")).image(picture("large.png"))).unwrap();
        let (bytes, rest) = (sequence.snapshot().to_bytes().unwrap(), Prompt::ids(after).image(picture("grey.png")));

        let other = folder(name).load().unwrap();
        let snapshot = other.snapshot_from_bytes(&bytes).unwrap();
        let reply = other.generate_after(&snapshot, &rest, &greedy(8)).unwrap();
        scene.expected.assert_greedy(name, &reply.token_ids, Tolerance::FLOAT);
        assert_eq!(reply.usage.cached_tokens, before.len());
        let mut restored = other.sequence();
        restored.restore(&snapshot).unwrap();
        scene.expected.assert_logits(name, &restored.prefill_with_logits(&rest).unwrap(), Tolerance::FLOAT);

        // The width of the first picture follows the header, the tokens, the count and its own start.
        let mut damaged = bytes;
        damaged[88 + 4 * before.len() + 8 + 3] = 0x7f;
        assert_fails(other.snapshot_from_bytes(&damaged), ErrorKind::Input, "a picture does not fit");
    }
}

#[test]
fn the_tower_loads_with_the_first_picture_and_within_the_budget() {
    let model = folder("qwen3-vl").load().unwrap();
    let before = model.memory().cpu.weights;
    model.generate("Hi", &greedy(2)).unwrap();
    assert!(model.info().sees && model.memory().cpu.weights == before);
    model.logits(about(plain(0), 2)).unwrap();
    let tower_bytes = model.memory().cpu.weights - before;
    assert!(tower_bytes > 500_000);

    let tight = folder("qwen3-vl").memory(before + tower_bytes / 2).load().unwrap();
    assert_fails(tight.logits(about(plain(0), 2)), ErrorKind::TooLarge, "the vision tower takes");
    tight.generate("Hi", &greedy(2)).unwrap();
}

#[test]
fn a_picture_can_be_held_to_fewer_tokens() {
    let model = folder("qwen35-vl").image_tokens(20).load().unwrap();
    // With `max_pixels=20 * 32 * 32`, transformers resizes it to 160 by 96 pixels.
    assert_eq!(model.count_tokens(Prompt::ids([Seer::PLACE]).image(picture("large.png"))).unwrap(), 15);
}

#[test]
fn pixels_are_the_same_picture_as_their_file() {
    let model = folder("qwen35-vl").load().unwrap();
    let turned = picture("turned.jpg");
    assert_eq!([turned.width(), turned.height()], [77, 141]);
    let [clear, white] = [[9, 9, 9, 0], [255; 4]].map(|pixel| Picture::from_rgba(50, 70, pixel.repeat(3500)).unwrap());
    assert_eq!(relative_l2(&model.logits(about(clear, 2)).unwrap(), &model.logits(about(white, 2)).unwrap()), 0.0);
}

#[test]
fn bad_pictures_are_refused_with_the_reason() {
    let (model, file) = (folder("qwen35-vl").context(128).load().unwrap(), blueshift_testkit::picture);
    let show = |bytes: &[u8]| model.logits(Prompt::user("?").image(Picture::from_bytes(bytes)?));
    assert_fails(show(b""), ErrorKind::Input, "not a PNG, JPEG or WebP file");
    assert_fails(show(b"GIF89a and so on"), ErrorKind::Input, "not a PNG, JPEG or WebP file");
    for name in ["exact.png", "turned.jpg", "grey.jpg", "lossy.webp", "mirrored.webp"] {
        for len in [20, file(name).len() * 3 / 4] {
            assert_fails(show(&file(name)[..len]), ErrorKind::Input, "the picture is damaged");
        }
    }
    let mut flipped = file("exact.png").to_vec();
    flipped[500] ^= 0x10;
    assert_fails(show(&flipped), ErrorKind::Input, "the picture is damaged");

    // Only its header says that it is large, so a refusal for its size shows that it was not decoded.
    let mut huge = file("turned.jpg").to_vec();
    let frame = huge.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    huge[frame + 5..frame + 9].copy_from_slice(&[0x23, 0x28, 0x23, 0x28]);
    assert_fails(Picture::from_bytes(huge), ErrorKind::Input, "9000 by 9000 pixels, and the limit is 67108864");
    let cut = Picture::from_bytes(&file("large.png")[..200]).unwrap();
    assert_fails(model.logits(about(cut, 2)), ErrorKind::ContextLength, "has 170 tokens");

    assert_fails(Picture::from_rgba(2, 2, vec![0; 12]), ErrorKind::Input, "has 12 bytes");
    assert_fails(Picture::from_rgba(0, 2, Vec::new()), ErrorKind::Input, "no pixels");
    let strip = Picture::from_rgba(201, 1, vec![0; 804]).unwrap();
    assert_fails(model.logits(Prompt::user("?").image(strip)), ErrorKind::Input, "at most 200 times");
    let places = |count| Prompt::ids([vec![5], [Seer::PLACE, 5].repeat(count)].concat()).image(picture("grey.png"));
    assert_fails(model.logits(places(0)), ErrorKind::Input, "fewer places");
    assert_fails(model.logits(places(2)), ErrorKind::Input, "more places");
}

#[test]
fn a_model_without_a_sound_tower_refuses_pictures_and_reads_text() {
    let (seer, mut lacking) = (seer("qwen3-vl"), seer("qwen3-vl").files());
    lacking.remove("preprocessor_config.json");
    let foreign = Source::gguf(blueshift_testkit::seer("qwen35-vl").ggufs()[1].bytes());
    for (loader, kind, words) in [
        (tiny("llama"), ErrorKind::Unsupported, "a llama model cannot see pictures"),
        (on_cpu(Source::gguf(seer.ggufs()[0].bytes())), ErrorKind::Unsupported, "its mmproj file"),
        (on_cpu(source(lacking)), ErrorKind::Io, "preprocessor_config.json"),
        (on_cpu(gguf(&seer).mmproj(foreign)), ErrorKind::Model, "another model's"),
        (on_cpu(gguf(&seer).mmproj(gguf(&seer))), ErrorKind::Model, "not an mmproj file"),
    ] {
        let model = loader.load().unwrap();
        assert!(!model.info().sees);
        assert_fails(model.generate(Prompt::user("?").image(plain(0)), &greedy(1)), kind, words);
        model.generate("Hi", &greedy(1)).unwrap();
    }
}
