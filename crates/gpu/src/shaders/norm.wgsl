{# Scales rows, with a workgroup for each: by an RMS norm if `norm`, and then, if `halves` is not 0, into f16 for the
   matrix units. Such a row is `halves` long, padded with zeros, has its quads in the order xzyw, and times its
   `row_scales` gives the true values.
   If `centered` is defined and true, the mean is taken off first, and a bias is added last. #}
{% from "macros.wgsl" import at, quads %}
{{ quads(x) }}
{% set centered = centered is defined and centered %}
const THREADS = 256u;
const WIDTH = {{ x.width }}u;
const QUADS = {{ ((halves or x.width) + 3) // 4 }}u;

// Sums of squares, and largest magnitudes.
var<workgroup> by_thread: array<vec2f, THREADS>;
var<workgroup> by_sixteen: array<vec2f, 16>;

fn join(a: vec2f, b: vec2f) -> vec2f {
    return vec2f(a.x + b.x, max(a.y, b.y));
}

fn factors_of(quad: u32) -> vec4f {
    return {% if norm %}factors[min(quad, (WIDTH - 1u) / 4u)]{% else %}vec4f(1.0){% endif %};
}

// Joins what all threads have.
fn gather(thread: u32, value: vec2f) -> vec2f {
    var own = value;
    by_thread[thread] = own;
    workgroupBarrier();
    if thread < 16u {
        {% for i in range(16, 256, 16) %}own = join(own, by_thread[{{ i }}u + thread]); {% endfor %}
        by_sixteen[thread] = own;
    }
    workgroupBarrier();
    var all = vec2f();
    {% for i in range(16) %}all = join(all, by_sixteen[{{ i }}]); {% endfor %}
    return all;
}

fn deviations(row: u32, quad: u32, mean: f32) -> vec4f {
    return x_quad(row, quad){% if centered %} - select(vec4f(), vec4f(mean), quad * 4u + vec4u(0, 1, 2, 3) < vec4u(WIDTH)){% endif %};
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = group.y * {{ x.pieces }}u + group.x;
    var mean = 0.0;
    {% if centered %}
    for (var quad = thread; quad < QUADS; quad += THREADS) { mean += dot(x_quad(row, quad), vec4f(1.0)); }
    mean = gather(thread, vec2f(mean, 0.0)).x / f32(WIDTH);
    {% endif %}
    var own = vec2f();
    for (var quad = thread; quad < QUADS; quad += THREADS) {
        let values = deviations(row, quad, mean);
        let sizes = abs(values * factors_of(quad));
        own = join(own, vec2f(dot(values, values), max(max(sizes.x, sizes.y), max(sizes.z, sizes.w))));
    }
    let all = gather(thread, own);
    let scale = {% if norm %}inverseSqrt(all.x / f32(WIDTH) + {{ norm.eps }}){% else %}1.0{% endif %};

    {% if halves %}
    // Near the top of the range, so that small values keep their precision.
    let unit = max(all.y, 1e-30) / 16384.0;
    if thread == 0u { row_scales[row] = scale * unit; }
    {% endif %}
    for (var quad = thread; quad < QUADS; quad += THREADS) {
        let values = deviations(row, quad, mean) * factors_of(quad);
        {% if halves %}
        out[row * QUADS + quad] = vec2u(pack2x16float(values.xz / unit), pack2x16float(values.yw / unit));
        {% else %}
        let cols = min(quad * 4u + vec4u(0, 1, 2, 3), vec4u(WIDTH - 1u));
        let result = values * scale{% if centered %} + bias[quad]{% endif %}{% if add is defined %} + vec4f({% for c in "xyzw" %}{{ at(add, "row", "cols." ~ c) }}, {% endfor %}){% endif %};
        {% for c in range(4) %}
        if quad * 4u + {{ c }}u < WIDTH { {{ at(out, "row", "cols[" ~ c ~ "]") }} = result[{{ c }}]; }
        {% endfor %}
        {% endif %}
    }
}
