{# Joins the shares of a split attention. A workgroup has one head of one row, and a thread one element. #}
{% from "macros.wgsl" import at %}
const SPLITS = {{ splits }}u;
const QUADS = {{ quads }}u;
const THREADS = 64u;

var<workgroup> shares: array<vec2f, SPLITS>; // the highest score, and the sum of weights relative to it

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first = (group.y * {{ heads }}u + group.x) * SPLITS * (QUADS + 1u) * 4u;
    for (var split = thread; split < SPLITS; split += THREADS) {
        let at = first + (split * (QUADS + 1u) + QUADS) * 4u;
        shares[split] = vec2f(partial[at], partial[at + 1u]);
    }
    workgroupBarrier();
    var peak = shares[0].x;
    for (var split = 1u; split < SPLITS; split++) { peak = max(peak, shares[split].x); }
    for (var i = thread; i < {{ head_dim }}u; i += THREADS) {
        var sums = vec2f();
        {% for split in range(splits) %}
        sums += exp(max(shares[{{ split }}].x - peak, -100.0)) * vec2f(partial[first + {{ split * (quads + 1) * 4 }}u + i], shares[{{ split }}].y);
        {% endfor %}
        {{ at(out, "group.y", "group.x * " ~ head_dim ~ "u + i") }} = sums.x / sums.y;
    }
}
