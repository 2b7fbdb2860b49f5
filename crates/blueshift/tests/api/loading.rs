//! Sources, devices, memory, and files that are not what they should be.

use std::{
    fs, io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
        mpsc,
    },
};

use blueshift::{
    ByteSource, DeviceKind, ErrorKind, KvType, LayerKind, Loader, Model, Phase, Prompt, Source, Tokenizer,
};
use blueshift_testkit::{Case, Missing, Tolerance, case, skip};

use crate::support::{assert_fails, gpu_kind, on_cpu, source, tiny};

#[track_caller]
fn assert_computes(model: &Model, case: &Case) {
    let logits = model.logits(Prompt::ids(case.expected.prompt_ids.clone())).unwrap();
    case.expected.assert_logits(case.name, &logits, Tolerance::FLOAT);
}

/// A file that can only be read in ranges.
#[derive(Clone)]
struct Ranged {
    bytes: Arc<[u8]>,
    bytes_read: Arc<AtomicU64>,
    /// Makes the next read in the second half fail.
    fails: Arc<AtomicBool>,
}

impl Ranged {
    fn gguf(case: &Case) -> Self {
        Self { bytes: case.gguf().bytes().into(), bytes_read: Arc::default(), fails: Arc::default() }
    }
}

impl ByteSource for Ranged {
    fn size(&self) -> u64 {
        self.bytes.size()
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        if offset > self.size() / 2 && self.fails.swap(false, Ordering::Relaxed) {
            return Err(io::Error::other("the disk is gone"));
        }
        self.bytes_read.fetch_add(into.len() as u64, Ordering::Relaxed);
        self.bytes.read_at(offset, into)
    }
}

#[test]
fn a_split_model_loads_from_its_first_part() {
    let (case, directory) = (case("llama-odd"), tempfile::tempdir().unwrap());
    let path = |ending: &str| directory.path().join(format!("model{ending}"));
    for (ending, part) in case.gguf().split(2) {
        fs::write(path(&ending), part.bytes()).unwrap();
    }
    let [first, second] = ["-00001-of-00002.gguf", "-00002-of-00002.gguf"].map(path);
    assert_computes(&on_cpu(&first).load().unwrap(), &case);
    assert_fails(on_cpu(&second).load(), ErrorKind::Model, "give the first");
    fs::remove_file(second).unwrap();
    assert_fails(on_cpu(&first).load(), ErrorKind::Io, "part 2 of 2 of this split model is missing");
}

#[test]
fn a_model_loads_from_a_folder_a_file_and_the_callers_bytes() {
    let (case, directory) = (case("llama-odd"), tempfile::tempdir().unwrap());
    let file = directory.path().join("model.gguf");
    case.write_folder(directory.path()).unwrap();
    fs::write(&file, case.gguf().bytes()).unwrap();
    for source in [Source::from(directory.path()), file.to_str().unwrap().into(), Source::gguf(Ranged::gguf(&case))] {
        let (reports, seen) = mpsc::channel();
        let loader = on_cpu(source).progress(move |progress| reports.send((progress.phase, progress.done)).unwrap());
        let model = loader.load().unwrap();
        assert_computes(&model, &case);
        let (phases, done): (Vec<_>, Vec<_>) = seen.try_iter().unzip();
        assert!(phases.iter().all(|&phase| phase == Phase::Load) && done.is_sorted());
        assert_eq!([done[0], done[done.len() - 1]], [0, model.info().weight_bytes]);
        assert_eq!((model.device().kind, model.device().threads, model.context()), (DeviceKind::Cpu, Some(1), 512));
    }
}

#[test]
fn a_tokenizer_needs_no_weights() {
    let mut files = case("llama").files();
    files.retain(|name, _| name.starts_with("tokenizer"));
    let mut bare = case("llama").gguf();
    bare.tensors.clear();
    bare.metadata.insert("general.architecture", "other");
    for source in [source(files), Source::gguf(bare.bytes())] {
        assert_eq!(Tokenizer::load(source).unwrap().tokenize(Prompt::raw("Hi")).unwrap().ids, [1, 76, 109]);
    }
}

#[test]
fn inspecting_and_refusing_read_no_weights() {
    let file = Ranged::gguf(&case("lfm2"));
    let loader = on_cpu(Source::gguf(file.clone()));
    let info = loader.inspect().unwrap();
    assert_eq!((&info.family[..], &info.format[..], info.hidden, info.vocab), ("lfm2", "gguf", 160, 317));
    assert_eq!(info.layers, [LayerKind::Convolution(3), LayerKind::Attention].repeat(2));
    let embedding = info.tensors.iter().find(|tensor| tensor.name == "model.embed_tokens.weight").unwrap();
    assert_eq!((&embedding.dtype[..], &embedding.shape[..], embedding.bytes), ("BF16", &[317, 160][..], 317 * 160 * 2));
    // Two layers, keys and values, one head of 32, two bytes each.
    assert_eq!(info.cache_bytes(128, KvType::F16) - info.cache_bytes(64, KvType::F16), 64 * 2 * 2 * 32 * 2);

    let headers = file.bytes_read.swap(0, Ordering::Relaxed);
    assert_fails(loader.memory(info.weight_bytes).load(), ErrorKind::TooLarge, "smaller or quantised model");
    assert_eq!(file.bytes_read.load(Ordering::Relaxed), headers);
}

#[test]
fn the_context_is_the_models_own_or_what_fits_and_never_less_than_was_asked() {
    let info = tiny("llama").inspect().unwrap();
    let budgeted = || tiny("llama").memory(info.weight_bytes + info.cache_bytes(256, KvType::F16));
    let context = |loader: Loader| loader.load().map(|model| model.context());
    assert_eq!(context(budgeted()).unwrap(), 256);
    assert_eq!(context(budgeted().kv_type(KvType::F32)).unwrap(), 128);
    assert_eq!(context(tiny("llama").context(1000)).unwrap(), 1000);
    assert_fails(context(budgeted().context(257)), ErrorKind::TooLarge, "a context of at most 256 tokens");
    assert_fails(context(tiny("llama").context(0)), ErrorKind::Input, "the context is 0");
    assert_fails(context(tiny("llama").context(usize::MAX)), ErrorKind::Input, "the context is");
    assert_fails(context(tiny("llama").threads(0)), ErrorKind::Input, "threads");
    assert!(info.cache_bytes(usize::MAX, KvType::F32) > info.cache_bytes(1 << 30, KvType::F32));
}

#[test]
fn bad_files_give_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let load = |name: &str, bytes: &[u8]| {
        fs::write(directory.path().join(name), bytes).unwrap();
        on_cpu(directory.path().join(name)).load()
    };
    let gguf = case("llama").gguf().bytes();
    assert_fails(on_cpu(directory.path().join("absent")).load(), ErrorKind::Io, "absent");
    assert_fails(on_cpu(directory.path()).load(), ErrorKind::Io, "config.json");
    assert_fails(load("notes.txt", b"Some notes."), ErrorKind::Model, "notes.txt");
    assert_fails(load("half.gguf", &gguf[..gguf.len() / 2]), ErrorKind::Model, "half.gguf: the GGUF file is truncated");
    assert_fails(load("lfs.gguf", b"version https://git-lfs.github.com/spec/v1\n"), ErrorKind::Model, "git lfs pull");

    let with = |key: &str, value: serde_json::Value| {
        let mut case = case("llama");
        case.config[key] = value;
        on_cpu(source(case.files())).load()
    };
    assert_fails(with("model_type", "novel".into()), ErrorKind::Unsupported, "novel");
    assert_fails(with("intermediate_size", 100.into()), ErrorKind::Model, "[100, 96]");
    let mut files = case("llama").files();
    files.insert("tokenizer.json".into(), b"{".to_vec().into());
    assert_fails(on_cpu(source(files)).load(), ErrorKind::Model, "tokenizer.json");

    let file = Ranged::gguf(&case("llama-quantized"));
    file.fails.store(true, Ordering::Relaxed);
    assert_fails(on_cpu(Source::gguf(file)).load(), ErrorKind::Io, "the disk is gone");
}

#[test]
fn auto_takes_the_best_device_that_is_not_a_software_gpu() {
    let best = blueshift::devices().into_iter().find(|device| device.kind != DeviceKind::SoftwareGpu).unwrap();
    let model = Model::load(source(case("llama").files())).unwrap();
    assert_eq!((&model.device().name, model.device().kind), (&best.name, best.kind));
    assert!(model.fallback().is_none());
}

#[test]
fn auto_falls_back_from_a_gpu_that_fails_and_says_why() {
    if gpu_kind().is_none_or(|kind| kind == DeviceKind::SoftwareGpu) {
        return skip(Missing::Hardware, "there is no real GPU");
    }
    let case = case("llama");
    let file = Ranged::gguf(&case);
    let fails = file.fails.clone();
    let mut first = true;
    let loader = Loader::new(Source::gguf(file))
        .progress(move |_| _ = fails.fetch_or(std::mem::take(&mut first), Ordering::Relaxed));
    let model = loader.load().unwrap();
    assert_eq!(model.device().kind, DeviceKind::Cpu);
    assert!(model.fallback().unwrap().to_string().contains("the disk is gone"));
    assert_computes(&model, &case);
}

#[cfg(feature = "gpu")]
#[test]
fn the_callers_gpu_device_is_used_and_its_loss_is_an_error() {
    use blueshift::{Device, wgpu};

    let Some(_) = gpu_kind() else { return };
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    let loader = tiny("lfm2").device(Device::Wgpu(device.clone(), queue));
    let model = loader.load().unwrap();
    assert_eq!(model.device().name, adapter.get_info().name);
    assert_computes(&model, &case("lfm2"));

    device.destroy();
    assert_fails(model.logits("Hi"), ErrorKind::Device, "");
    assert_fails(loader.load(), ErrorKind::Device, "");
    assert_computes(&tiny("lfm2").device(Device::Gpu).load().unwrap(), &case("lfm2"));
}
