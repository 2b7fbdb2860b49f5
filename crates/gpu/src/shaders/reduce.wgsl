{# The first half of an adapter's change to a product, `scale · A · norm(x)`. `epilogue.wgsl` does the second.

   A workgroup has one row and `each` of its ranks, which are those of all the product's updates. In decode it is bound by
   latency, so it has one rank, and a thread asks for `unroll` octets of columns before it uses any. #}
{% from "macros.wgsl" import quads %}
{% include "shelf.wgsl" %}
{{ quads(x) }}
{% set octets = (x.width + 7) // 8 %}
{% set unroll = [(octets + threads - 1) // threads, [4 // each, 1] | max] | min %}
const THREADS = {{ threads }}u;
const EACH = {{ each }}u;
const OCTETS = {{ octets }}u;

// A line for each rank, and one for the squares of the row.
var<workgroup> by_thread: array<array<f32, THREADS>, EACH + 1u>;
var<workgroup> by_sixteen: array<array<f32, 16>, EACH + 1u>;

fn total(line: u32) -> f32 {
    return 0.0{% for i in range(16) %} + by_sixteen[line][{{ i }}]{% endfor %};
}

fn factors_of(quad: u32) -> vec4f {
    return {% if norm %}bitcast<vec4f>(shelf[min(quad, {{ (x.width - 1) // 4 }}u)]){% else %}vec4f(1.0){% endif %};
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = group.y;
    let first = group.x * EACH;
    let block = listing(row, 0u);
    if first >= block.y { return; }
    let a = block.x + block.y / 4u + first * OCTETS;
    let rank = first + thread % EACH;
    let unit = bitcast<f32>(shelf[block.x + rank / 4u][rank % 4u]) * bitcast<f32>(choice(row).y);

    {% for r in range(each + 1) %}var sum{{ r }} = 0.0; {% endfor %}
    for (var start = thread; start < OCTETS; start += {{ unroll }}u * THREADS) {
        {% for u in range(unroll) %}
        let octet{{ u }} = start + {{ u }}u * THREADS;
        {% for r in range(each) %}let a{{ u }}_{{ r }} = shelf[a + {{ r }}u * OCTETS + min(octet{{ u }}, OCTETS - 1u)]; {% endfor %}
        {% for h in range(2) %}
        let plain{{ u }}_{{ h }} = x_quad(row, 2u * octet{{ u }} + {{ h }}u);
        let factors{{ u }}_{{ h }} = factors_of(2u * octet{{ u }} + {{ h }}u);
        {% endfor %}
        {% endfor %}
        {% for u in range(unroll) %}{% for h in range(2) %}
        let x{{ u }}_{{ h }} = plain{{ u }}_{{ h }} * factors{{ u }}_{{ h }};
        {% for r in range(each) %}sum{{ r }} += dot(fractions(a{{ u }}_{{ r }}.{{ "zw" if h else "xy" }}), x{{ u }}_{{ h }}); {% endfor %}
        {% if norm %}sum{{ each }} += dot(plain{{ u }}_{{ h }}, plain{{ u }}_{{ h }});{% endif %}
        {% endfor %}{% endfor %}
    }

    {% for r in range(each + 1) %}by_thread[{{ r }}][thread] = sum{{ r }}; {% endfor %}
    workgroupBarrier();
    for (var i = thread; i < 16u * (EACH + 1u); i += THREADS) {
        by_sixteen[i / 16u][i % 16u] = 0.0{% for at in range(0, threads, 16) %} + by_thread[i / 16u][{{ at }}u + i % 16u]{% endfor %};
    }
    workgroupBarrier();
    if thread < EACH {
        let scale = {% if norm %}inverseSqrt(total(EACH) / {{ x.width }}.0 + {{ norm.eps }}){% else %}1.0{% endif %};
        reduced[(rank / 4u * ROW_CAPACITY + row) * 4u + rank % 4u] = total(thread) * scale * unit;
    }
}
