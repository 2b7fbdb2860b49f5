//! Where the time of a reply went.

use std::{collections::BTreeMap, fmt, fmt::Write, sync::Arc, time::Duration};

use serde_json::Value;

/// The kernels of a reply's prompt, and of up to its first 256 steps of decode. It displays as tables.
///
/// A profiled reply has one step in flight, and a timestamp costs a few microseconds, so it is slower than others.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Profile {
    /// In the order in which they ran.
    pub runs: Vec<KernelRun>,
    /// Whether a GPU has timed some of them by its own clock. If not, the host has waited for each op.
    pub has_timestamps: bool,
}

/// One run of a kernel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KernelRun {
    /// 0 for the prompt, and then the steps of decode.
    pub step: usize,
    /// The op that it served, named for its first weight.
    pub op: Arc<str>,
    /// That op's layer.
    pub layer: Option<usize>,
    /// The kernel and its variant.
    pub kernel: String,
    /// Why that was chosen. It is empty where there is no choice.
    pub why: &'static str,
    /// Since the first step began. Within a step, runs are laid end to end.
    pub start: Duration,
    /// How long it took.
    pub time: Duration,
    /// What its op has to read and write, if it is the op's longest kernel.
    pub bytes: u64,
}

/// Some runs of a [`Profile`], added up.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProfileLine {
    /// Whether they read the prompt.
    pub is_prefill: bool,
    /// What they have in common: an op and its kernel, or a layer.
    pub name: String,
    /// Why that kernel was chosen.
    pub why: &'static str,
    /// How many there were.
    pub count: usize,
    /// Their time together.
    pub total: Duration,
    /// That of the quickest.
    pub min: Duration,
    /// That of the slowest.
    pub max: Duration,
    /// What they moved.
    pub bytes: u64,
}

impl ProfileLine {
    /// The bandwidth that they reached.
    pub fn bytes_per_s(&self) -> Option<f64> {
        (self.bytes > 0 && !self.total.is_zero()).then(|| self.bytes as f64 / self.total.as_secs_f64())
    }
}

impl Profile {
    pub(super) const DECODE_STEPS: usize = 256;

    /// A line for each op and kernel, through all layers: the prompt's first, and among those the slowest.
    pub fn by_kernel(&self) -> Vec<ProfileLine> {
        let mut lines = self.lines(&|run| {
            let within_layer = run.layer.and_then(|layer| run.op.split_once(&format!("{layer}.")));
            (format!("{}: {}", within_layer.map_or(&*run.op, |(_, rest)| rest), run.kernel), run.why)
        });
        lines.sort_by_key(|line| (!line.is_prefill, std::cmp::Reverse(line.total)));
        lines
    }

    /// A line for each layer in its order, and one for all that is outside them: the prompt's first.
    pub fn by_layer(&self) -> Vec<ProfileLine> {
        self.lines(&|run| (run.layer.map_or("outside the layers".into(), |layer| format!("layer {layer}")), ""))
    }

    fn lines(&self, name: &dyn Fn(&KernelRun) -> (String, &'static str)) -> Vec<ProfileLine> {
        let (mut lines, mut places) = (Vec::new(), BTreeMap::new());
        for run in &self.runs {
            let ((name, why), is_prefill) = (name(run), run.step == 0);
            let place = *places.entry((is_prefill, name.clone())).or_insert(lines.len());
            if place == lines.len() {
                let (total, min, max) = (Duration::ZERO, run.time, run.time);
                lines.push(ProfileLine { is_prefill, name, why, count: 0, total, min, max, bytes: 0 });
            }
            let line = &mut lines[place];
            (line.count, line.total, line.bytes) = (line.count + 1, line.total + run.time, line.bytes + run.bytes);
            (line.min, line.max) = (line.min.min(run.time), line.max.max(run.time));
        }
        lines
    }

    /// All runs in Chrome's JSON format for traces, which Perfetto opens.
    pub fn to_trace_json(&self) -> String {
        let mut json = String::from(
            r#"{"traceEvents":[{"name":"thread_name","ph":"M","pid":1,"tid":1,"args":{"name":"kernels"}}"#,
        );
        for KernelRun { step, op, kernel, why, start, time, bytes, .. } in &self.runs {
            let [op, kernel, why] = [op, kernel.as_str(), why].map(Value::from);
            let [start, time] = [start, time].map(|time| time.as_nanos() as f64 / 1e3);
            let phase = if *step == 0 { "prefill" } else { "decode" };
            _ = write!(
                json,
                ",\n{{\"name\":{op},\"cat\":\"{phase}\",\"ph\":\"X\",\"pid\":1,\"tid\":1,\"ts\":{start},\"dur\":{time},"
            );
            _ = write!(json, r#""args":{{"kernel":{kernel},"why":{why},"step":{step},"bytes":{bytes}}}}}"#);
        }
        json + "]}\n"
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables = [self.by_kernel(), self.by_layer()];
        let width = tables.iter().flatten().map(|line| line.name.chars().count()).fold(20, usize::max);
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        for (is_prefill, phase) in [(true, "Prefill"), (false, "Decode")] {
            for (table, by) in tables.iter().zip(["kernel", "layer"]) {
                let lines = Vec::from_iter(table.iter().filter(|line| line.is_prefill == is_prefill));
                let all: Duration = lines.iter().map(|line| line.total).sum();
                if !lines.is_empty() {
                    let title = format!("{phase} by {by}");
                    writeln!(
                        f,
                        "{title:width$}    runs   total ms  share    mean µs     min µs     max µs         MB    GB/s"
                    )?;
                }
                for line in &lines {
                    let ProfileLine { name, count, why, .. } = line;
                    let ([total, min, max], mb) =
                        ([line.total, line.min, line.max].map(micros), line.bytes as f64 / 1e6);
                    let (ms, share, mean) = (total / 1e3, 100.0 * total / micros(all).max(1e-9), total / *count as f64);
                    let rate = line.bytes_per_s().map(|rate| format!("{:.1}", rate / 1e9)).unwrap_or_default();
                    let row = format!(
                        "{name:width$} {count:7} {ms:10.3} {share:5.1}% {mean:10.1} {min:10.1} {max:10.1} {mb:10.1} {rate:>7}  {why}"
                    );
                    writeln!(f, "{}", row.trim_end())?;
                }
                f.write_str(if lines.is_empty() { "" } else { "\n" })?;
            }
        }
        write!(f, "Timed by the {} clock.", if self.has_timestamps { "GPU's" } else { "host's" })
    }
}
