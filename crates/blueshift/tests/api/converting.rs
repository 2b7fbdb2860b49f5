//! What a converted model computes, and quantising at load.

use std::{fs, sync::Arc};

use blueshift::{Converter, ErrorKind, Message, Options, Prompt, WeightType, internal::Isa};
use blueshift_formats::{DType, Tensor};
use blueshift_testkit::{Files, Tolerance, case, cases, safetensors};
use tempfile::tempdir;

use crate::{
    reference::assert_matches,
    support::{Spy, Watch, assert_fails, on_cpu, source, tiny},
};

const UP: &str = "model.layers.0.mlp.up_proj.weight";

/// The tiny Llama, with one weight changed.
pub fn spoilt(value: f32) -> Files {
    let (case, mut files) = (case("llama"), case("llama").files());
    let mut tensors = case.tensors();
    let (_, up) = tensors.iter_mut().find(|(name, _)| name == UP).unwrap();
    let mut values = vec![0.01; up.shape.iter().product()];
    values[1000] = value;
    *up = Tensor::from_bytes(DType::F32, &up.shape, values.into_iter().flat_map(f32::to_le_bytes).collect());
    files.insert("model.safetensors".into(), Arc::new(safetensors(&tensors)));
    files
}

#[test]
fn every_family_goes_through_both_formats_and_back() {
    for case in cases() {
        let folder = tempdir().unwrap();
        let mut model = source(case.files());
        for name in if case.has_gguf() { &["first", "model.gguf", "second"][..] } else { &["first", "second"] } {
            let (out, mut converter) = (folder.path().join(name), Converter::new(model).threads(2));
            if *name == "first" {
                converter = converter.shard_size(77_777);
            }
            converter.write(&out).unwrap_or_else(|error| panic!("{} as {name}: {error}", case.name));
            model = out.into();
        }
        // Only FP8 is rounded on the way, to F16.
        let tolerance = if case.name == "deepseek-v3" { Tolerance::FLOAT } else { Tolerance::ORACLE };
        assert_matches(case.name, &on_cpu(model).isa(Isa::Scalar).load().unwrap(), &case.expected, tolerance);
    }
}

#[test]
fn eight_bits_stay_near_the_reference() {
    for case in ["llama", "lfm2", "gpt2", "qwen35", "phi3"].map(case) {
        let model = on_cpu(source(case.files())).quantize(WeightType::Q8_0).isa(Isa::Scalar).load().unwrap();
        assert!(model.info().tensors.iter().any(|tensor| tensor.dtype == "Q8_0"), "{}", case.name);
        assert_matches(case.name, &model, &case.expected, Tolerance::BLOCKS);
    }
}

#[test]
fn quantising_at_load_gives_the_weights_of_a_converted_file() {
    let (folder, case) = (tempdir().unwrap(), case("qwen3-moe"));
    let prompt = Prompt::ids(&case.expected.prompt_ids[..20]);
    for &weight_type in WeightType::ALL {
        let out = folder.path().join(format!("{weight_type}.gguf"));
        Converter::new(source(case.files())).weight_type(weight_type).write(&out).unwrap();
        let models = [on_cpu(out), tiny(case.name).quantize(weight_type)].map(|loader| loader.load().unwrap());
        let [converted, loaded] = models.map(|model| model.logits(&prompt).unwrap());
        assert!(blueshift_testkit::relative_l2(&loaded, &converted) < 1e-4, "{weight_type}");
    }
    let size = |loader: blueshift::Loader| loader.inspect().unwrap().weight_bytes;
    assert!(3 * size(tiny("llama").quantize(WeightType::Q4_0)) < size(tiny("llama")));
}

#[test]
fn end_tokens_sampling_defaults_and_the_template_survive() {
    let (folder, case) = (tempdir().unwrap(), case("llama"));
    let mut files = case.files();
    let generation = br#"{"eos_token_id": [70, 72], "temperature": 3.0, "top_k": 4, "repetition_penalty": 1.4}"#;
    files.insert("generation_config.json".into(), generation.to_vec().into());
    files.insert("chat_template.jinja".into(), b"{% for m in messages %}[{{ m.content }}]{% endfor %}".to_vec().into());
    let behaviour = |model| {
        let (model, spy) = Spy::on(on_cpu(model).isa(Isa::Scalar), Watch::default()).unwrap();
        let options = Options::new().seed(5).max_tokens(12);
        let sampled = model.generate("Hi", &options.clone().ignore_eos(true)).unwrap().token_ids;
        for end in [70, 72] {
            spy.watch().script.extend([73, end]);
            assert_eq!(model.generate("Hi", &options).unwrap().token_ids, [73, end]);
        }
        (sampled, model.tokenize(Prompt::messages([Message::user("Hé")])).unwrap())
    };
    let mut model = source(files);
    let expected = behaviour(model.clone());
    assert_eq!(expected.1.text, "[Hé]");
    for name in ["first.gguf", "folder", "second.gguf"] {
        Converter::new(model).write(folder.path().join(name)).unwrap();
        model = folder.path().join(name).into();
        assert_eq!(behaviour(model.clone()), expected, "{name}");
    }
}

#[test]
fn kept_modules_and_bad_weights_are_known_by_name() {
    let folder = tempdir().unwrap();
    let out = folder.path().join("model.gguf");
    let converter = |value| Converter::new(source(spoilt(value))).weight_type(WeightType::F16);
    assert_fails(converter(f32::NAN).write(&out), ErrorKind::Model, UP);
    assert_fails(converter(1e5).write(&out), ErrorKind::Model, UP);
    assert_fails(converter(1e5).keep("up").write(&out), ErrorKind::Input, "no module \"up\"");
    assert_fails(on_cpu(source(spoilt(f32::NAN))).quantize(WeightType::Q8_0).load(), ErrorKind::Model, UP);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

    converter(1e5).keep("layers.0.mlp").keep("lm_head").write(&out).unwrap();
    let tensors = on_cpu(out).inspect().unwrap().tensors;
    let dtype = |name: &str| &tensors.iter().find(|tensor| tensor.name == name).unwrap().dtype;
    assert_eq!([UP, "lm_head.weight", "model.embed_tokens.weight"].map(dtype), ["F32", "BF16", "F16"]);
    assert_fails("q3".parse::<WeightType>(), ErrorKind::Input, "q4_k_m");
}

#[test]
fn no_type_is_assumed_for_a_model_without_tensors() {
    let (folder, mut files) = (tempdir().unwrap(), case("llama").files());
    files.insert("model.safetensors".into(), Arc::new(safetensors(&[])));
    for name in ["model.gguf", "rdrr"] {
        let written = Converter::new(source(files.clone())).write(folder.path().join(name));
        assert_fails(written, ErrorKind::Model, "model.embed_tokens.weight");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
