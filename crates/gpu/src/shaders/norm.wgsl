{# RMS norm, with a workgroup for each row. #}
{% from "macros.wgsl" import at %}
const THREADS = 256u;
const WIDTH = {{ x.width }}u;

var<workgroup> squares: array<f32, THREADS>;
var<workgroup> sums: array<f32, 16>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = group.y;
    var own = 0.0;
    for (var col = thread; col < WIDTH; col += THREADS) {
        let value = {{ at(x, "row", "col") }};
        own += value * value;
    }
    squares[thread] = own;
    workgroupBarrier();
    if thread < 16u {
        sums[thread] = 0.0{% for i in range(0, 256, 16) %} + squares[{{ i }}u + thread]{% endfor %};
    }
    workgroupBarrier();
    let scale = inverseSqrt((0.0{% for i in range(16) %} + sums[{{ i }}]{% endfor %}) / f32(WIDTH) + {{ norm.eps }});
    for (var col = thread; col < WIDTH; col += THREADS) {
        let normed = {{ at(x, "row", "col") }} * scale * factors[col];
        {{ at(out, "row", "col") }} = normed{% if add is defined %} + {{ at(add, "row", "col") }}{% endif %};
    }
}
