{# The highest rank in each stripe of the logits, so that the draw can pass over most stripes unread. #}
{% include "ranks.wgsl" %}
{% set batch = [depth, 32] | min %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= STRIPES { return; }
    var peak = 0u;
    for (var i = 0u; i < DEPTH; i += {{ batch }}u) {
        {% for u in range(batch) %}
        let bits{{ u }} = bits_of_id(id.y, (i + {{ u }}u) * STRIPES + id.x);
        {% endfor %}
        {% for u in range(batch) %}peak = max(peak, rank_of_bits(bits{{ u }})); {% endfor %}
    }
    peaks[id.y * STRIPES + id.x] = peak;
}
