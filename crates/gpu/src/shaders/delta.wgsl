{# The gated delta net, with one dispatch for any number of rows.

   The columns of a head's state never meet, so LANES adjacent threads keep one in registers while they walk their
   sequence, each with every LANES-th quad of it. A workgroup stages the queries and keys of BATCH rows at a time, and
   works out once what its columns share.
   A slot is `[heads, KEY_DIM, VALUE_DIM]`. `factors` has the rates, and then the biases of the intervals. #}
{% from "macros.wgsl" import add_lanes, at, functions %}
{{ functions() }}
{% set own_quads = range(quads // lanes) %}
const LANES = {{ lanes }}u;
const COLUMNS = {{ columns }}u;
const THREADS = LANES * COLUMNS;
const KEY_DIM = {{ key_dim }}u;
const VALUE_DIM = {{ value_dim }}u;
const QUADS = {{ quads }}u;
const BATCH = {{ batch }}u;

struct Terms { q_scale: f32, k_scale: f32, kept: f32, strength: f32 }

// The spare quad spreads rows over the memory banks.
var<workgroup> queries: array<array<vec4f, QUADS + 1u>, BATCH>;
var<workgroup> keys: array<array<vec4f, QUADS + 1u>, BATCH>;
var<workgroup> values: array<array<f32, COLUMNS>, BATCH>;
var<workgroup> terms: array<Terms, BATCH>;

fn stage(row: u32, line: u32, key_head: u32, quad: u32) {
    let own = quad * 4u + vec4u(0, 1, 2, 3);
    let cols = key_head * KEY_DIM + min(own, vec4u(KEY_DIM - 1u));
    {% for list, x in [("queries", q), ("keys", k)] %}
    {{ list }}[line][quad] = select(vec4f(), vec4f({% for c in "xyzw" %}{{ at(x, "row", "cols." ~ c) }}, {% endfor %}), own < vec4u(KEY_DIM));
    {% endfor %}
}

fn terms_of(row: u32, line: u32, head: u32) -> Terms {
    var squares = vec2f({{ eps }});
    for (var quad = 0u; quad < QUADS; quad++) {
        squares += vec2f(dot(queries[line][quad], queries[line][quad]), dot(keys[line][quad], keys[line][quad]));
    }
    let scales = inverseSqrt(squares * vec2f(f32(KEY_DIM), 1.0));
    let elapsed = softplus({{ at(interval, "row", "head") }} + factors[{{ heads }}u + head]);
    return Terms(scales.x, scales.y, decay(factors[head] * elapsed), sigmoid({{ at(strength, "row", "head") }}));
}

fn over_lanes(sums: vec4f) -> f32 {
    var sum = dot(sums, vec4f(1.0));
    {{ add_lanes("sum", lanes) }}
    return sum;
}

// Where in a slot a quad of a column lies. What is past the column's end repeats its last element.
fn places(slot: u32, head: u32, quad: u32, col: u32) -> vec4u {
    let rows = min(quad * 4u + vec4u(0, 1, 2, 3), vec4u(KEY_DIM - 1u));
    return ((slot * {{ heads }}u + head) * KEY_DIM + rows) * VALUE_DIM + col;
}

fn load(slot: u32, head: u32, quad: u32, col: u32) -> vec4f {
    let at = places(select(slot, 0u, slot == NONE), head, quad, col);
    return select(vec4f(slots[at.x], slots[at.y], slots[at.z], slots[at.w]), vec4f(), slot == NONE);
}

fn store(slot: u32, head: u32, quad: u32, col: u32, state: vec4f) {
    let at = places(slot, head, quad, col);
    {% for i in range(4) %}if quad * 4u + {{ i }}u < KEY_DIM { slots[at[{{ i }}]] = state[{{ i }}]; } {% endfor %}
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let head = group.y;
    let lane = {% if lanes > 1 %}thread % LANES{% else %}0u{% endif %};
    let column = thread / LANES;
    let col = min(group.x * COLUMNS + column, VALUE_DIM - 1u);
    let owns = col == group.x * COLUMNS + column;
    let start = field(group.z, FIRST_ROW);
    let end = field(start, SEQUENCE_END);
    {% for j in own_quads %}
    let quad{{ j }} = {{ j * lanes }}u + lane;
    var state{{ j }} = load(field(start, READ_SLOT), head, quad{{ j }}, col);
    {% endfor %}

    for (var first = start; first < end; first += BATCH) {
        let lines = min(BATCH, end - first);
        for (var i = thread; i < lines * QUADS; i += THREADS) {
            stage(first + i / QUADS, i / QUADS, head / {{ run }}u % {{ key_heads }}u, i % QUADS);
        }
        for (var line = lane; line < lines; line += LANES) { values[line][column] = {{ at(v, "first + line", "head * VALUE_DIM + col") }}; }
        workgroupBarrier();
        if thread < lines { terms[thread] = terms_of(first + thread, thread, head); }
        workgroupBarrier();
        for (var line = 0u; line < lines; line++) {
            let own = terms[line];
            var sums = vec4f();
            {% for j in own_quads %}sums += state{{ j }} * keys[line][quad{{ j }}]; {% endfor %}
            let recalled = over_lanes(sums) * own.kept * own.k_scale;
            let change = own.strength * own.k_scale * (values[line][column] - recalled);
            sums = vec4f();
            {% for j in own_quads %}
            state{{ j }} = state{{ j }} * own.kept + keys[line][quad{{ j }}] * change;
            sums += state{{ j }} * queries[line][quad{{ j }}];
            {% endfor %}
            let result = over_lanes(sums) * own.q_scale;
            if owns & (lane == 0u) { {{ at(out, "first + line", "head * VALUE_DIM + col") }} = result; }
        }
        workgroupBarrier();
    }

    if owns {
        let slot = field(start, WRITE_SLOT);
        {% for j in own_quads %}store(slot, head, quad{{ j }}, col, state{{ j }}); {% endfor %}
    }
}
