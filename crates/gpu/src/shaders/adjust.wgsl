{# Applies the penalties and the bias to logits in place, with a workgroup for each output.

   `seen` has a word for each logit: the top bit if the token is recent, and below it how often it was generated.
   The one thread that takes a word applies it and leaves zero for the next step. #}
{% from "macros.wgsl" import tokens %}
{{ tokens() }}
const THREADS = 256u;
const VOCAB = {{ vocab }}u;
const RECENT = 0x80000000u;

// Token `i` of the two lists laid end to end.
fn listed(output: Output, i: u32) -> u32 {
    let at = select(output.generated.at + i - output.recent.len, output.recent.at + i, i < output.recent.len);
    return token_id(step.words[at]);
}

fn is_finite(bits: u32) -> bool {
    return (bits & 0x7f800000u) != 0x7f800000u;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let output = step.output[group.y];
    let first = group.y * VOCAB;
    let count = output.recent.len + output.generated.len;
    for (var i = thread; i < count; i += THREADS) {
        let id = listed(output, i);
        if id >= VOCAB { continue; }
        if i < output.recent.len { atomicOr(&seen[first + id], RECENT); } else { atomicAdd(&seen[first + id], 1u); }
    }
    storageBarrier();
    for (var i = thread; i < count; i += THREADS) {
        let id = listed(output, i);
        if id >= VOCAB { continue; }
        let bits = logits[first + id];
        let marks = atomicExchange(&seen[first + id], 0u);
        if (marks == 0u) | !is_finite(bits) { continue; }
        var logit = bitcast<f32>(bits);
        if marks >= RECENT {
            logit = select(logit * output.repetition_penalty, logit / output.repetition_penalty, logit > 0.0);
        }
        if marks != RECENT { logit -= output.presence_penalty + f32(marks % RECENT) * output.frequency_penalty; }
        logits[first + id] = bitcast<u32>(logit);
    }
    if output.bias.len == 0u { return; }
    storageBarrier();
    for (var i = thread * 2u; i < output.bias.len; i += THREADS * 2u) {
        let at = first + step.words[output.bias.at + i];
        let bias = step.words[output.bias.at + i + 1u];
        if !is_finite(bias) {
            logits[at] = bias;
        } else if is_finite(logits[at]) {
            logits[at] = bitcast<u32>(bitcast<f32>(logits[at]) + bitcast<f32>(bias));
        }
    }
}
