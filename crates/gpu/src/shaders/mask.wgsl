{# Makes −∞ of the logits that an output's mask does not allow, with a thread for each. #}
const VOCAB = {{ vocab }}u;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    let mask = step.output[id.y].mask;
    if mask.len == 0u || id.x >= VOCAB { return; }
    let word = step.words[mask.at + min(id.x / 32u, mask.len - 1u)];
    if ((word >> (id.x % 32u)) & 1u) == 0u { logits[id.y * VOCAB + id.x] = 0xff800000u; }
}
