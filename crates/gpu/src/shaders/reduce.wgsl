{# The first half of an adapter's change to a tiled product, `scale · A · norm(x)`. `epilogue.wgsl` does the second.
   A workgroup has one row, and an octet of its ranks. #}
{% from "macros.wgsl" import quads %}
{% include "shelf.wgsl" %}
{{ quads(x) }}
const THREADS = {{ threads }}u;

// A line for each rank, and one for the squares of the row.
var<workgroup> by_thread: array<array<f32, THREADS>, 9>;
var<workgroup> by_sixteen: array<array<f32, 16>, 9>;

fn total(line: u32) -> f32 {
    return 0.0{% for i in range(16) %} + by_sixteen[line][{{ i }}]{% endfor %};
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = group.y;
    let first = group.x * 8u;
    if first >= ranks_of(row) { return; }
    let a = a_row(row, first);

    {% for r in range(9) %}var sum{{ r }} = 0.0; {% endfor %}
    for (var octet = thread; octet < OCTETS; octet += THREADS) {
        {% for r in range(8) %}let a{{ r }} = shelf[a + {{ r }}u * OCTETS + octet]; {% endfor %}
        {% for h in range(2) %}
        let plain{{ h }} = x_quad(row, 2u * octet + {{ h }}u);
        let x{{ h }} = plain{{ h }} * factors_of(2u * octet + {{ h }}u);
        {% endfor %}
        {% for r in range(8) %}sum{{ r }} += dot(fractions(a{{ r }}.xy), x0) + dot(fractions(a{{ r }}.zw), x1); {% endfor %}
        {% if norm %}sum8 += dot(plain0, plain0) + dot(plain1, plain1);{% endif %}
    }

    {% for r in range(9) %}by_thread[{{ r }}][thread] = sum{{ r }}; {% endfor %}
    workgroupBarrier();
    for (var i = thread; i < 16u * 9u; i += THREADS) {
        by_sixteen[i / 16u][i % 16u] = 0.0{% for at in range(0, threads, 16) %} + by_thread[i / 16u][{{ at }}u + i % 16u]{% endfor %};
    }
    workgroupBarrier();
    if thread < 8u {
        let rank = first + thread;
        let scale = {% if norm %}inverseSqrt(total(8u) / {{ x.width }}.0 + {{ norm.eps }}){% else %}1.0{% endif %};
        reduced[(rank / 4u * ROW_CAPACITY + row) * 4u + rank % 4u] = total(thread) * scale * unit_of(row, rank);
    }
}
