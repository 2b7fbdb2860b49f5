{# Lays rows of activations out for `matmul_thin.wgsl`, in planes with a quad for each group: eight of floats, or if
   `integer` two of int8 and one of their scales and sums. The norm's factors are applied, and its divisor is left in
   `row_scales`. A workgroup has one row. #}
{% from "macros.wgsl" import quads %}
{% include "dots.wgsl" %}
{{ quads(x) }}
const THREADS = {{ threads }}u;
const GROUPS = {{ groups }}u;

var<workgroup> by_thread: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = id.y;
    var squares = 0.0;
    for (var group = id.x * THREADS + thread; group < GROUPS; group += {{ across }}u * THREADS) {
        {% for j in range(8) %}
        let plain{{ j }} = x_quad(row, group * 8u + {{ j }}u);
        let x{{ j }} = plain{{ j }}{% if norm %} * factors[min(group * 8u + {{ j }}u, {{ (x.width - 1) // 4 }}u)]{% endif %};
        {% endfor %}
        {% if norm %}squares += 0.0{% for j in range(8) %} + dot(plain{{ j }}, plain{{ j }}){% endfor %};{% endif %}
        {% if integer %}
        let low = rounded(x0, x1, x2, x3);
        let high = rounded(x4, x5, x6, x7);
        {% set planes = ["low.quants", "high.quants", "bitcast<vec4u>(vec4f(low.scale, high.scale, low.sum, high.sum))"] %}
        {% for plane in planes %}out[(row * 3u + {{ loop.index0 }}u) * GROUPS + group] = {{ plane }}; {% endfor %}
        {% else %}
        {% for j in range(8) %}out[(row * 8u + {{ j }}u) * GROUPS + group] = bitcast<vec4u>(x{{ j }}); {% endfor %}
        {% endif %}
    }
    {% if norm %}
    by_thread[thread] = squares;
    workgroupBarrier();
    if thread == 0u {
        var sums = vec4f();
        {% for i in range([threads, groups] | min) %}sums[{{ i % 4 }}] += by_thread[{{ i }}]; {% endfor %}
        row_scales[row] = inverseSqrt(dot(sums, vec4f(1.0)) / {{ x.width }}.0 + {{ norm.eps }});
    }
    {% endif %}
}
