{# The highest rank in each stripe of the logits, so that the draw can pass over most stripes unread. #}
{% include "ranks.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= STRIPES { return; }
    var peak = 0u;
    for (var i = 0u; i < DEPTH; i += 16u) {
        {% for u in range(16) %}
        peak = max(peak, rank_of_id(id.y, (i + {{ u }}u) * STRIPES + id.x));
        {% endfor %}
    }
    peaks[id.y * STRIPES + id.x] = peak;
}
