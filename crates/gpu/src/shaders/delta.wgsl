{# The gated delta net, with one dispatch for any number of rows.

   The columns of a head's state never meet, so a thread keeps one in registers while it walks its sequence. A workgroup
   stages the queries and keys of BATCH rows at a time, and works out once what its columns share.
   A slot is `[heads, KEY_DIM, VALUE_DIM]`. `factors` has the rates, and then the biases of the intervals. #}
{% from "macros.wgsl" import at, functions %}
{{ functions() }}
{% set quads = (key_dim + 3) // 4 %}
const THREADS = {{ threads }}u;
const KEY_DIM = {{ key_dim }}u;
const VALUE_DIM = {{ value_dim }}u;
const QUADS = {{ quads }}u;
const BATCH = {{ 8 if quads <= 32 else 4 }}u;

struct Terms { q_scale: f32, k_scale: f32, kept: f32, strength: f32 }

// The spare quad spreads rows over the memory banks.
var<workgroup> queries: array<array<vec4f, QUADS + 1u>, BATCH>;
var<workgroup> keys: array<array<vec4f, QUADS + 1u>, BATCH>;
var<workgroup> values: array<array<f32, THREADS>, BATCH>;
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

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let head = group.y;
    let col = min(group.x * THREADS + thread, VALUE_DIM - 1u);
    let owns = col == group.x * THREADS + thread;
    let start = field(group.z, FIRST_ROW);
    let end = field(start, SEQUENCE_END);
    let slot = field(start, READ_SLOT);
    let before = (select(slot, 0u, slot == NONE) * {{ heads }}u + head) * KEY_DIM * VALUE_DIM + col;
    {% for j in range(quads) %}
    var state{{ j }} = select(vec4f({% for i in range(4 * j, 4 * j + 4) %}{% if i < key_dim %}slots[before + {{ i * value_dim }}u]{% else %}0.0{% endif %}, {% endfor %}), vec4f(), slot == NONE);
    {% endfor %}

    for (var first = start; first < end; first += BATCH) {
        let lines = min(BATCH, end - first);
        for (var i = thread; i < lines * QUADS; i += THREADS) {
            stage(first + i / QUADS, i / QUADS, head / {{ run }}u % {{ key_heads }}u, i % QUADS);
        }
        for (var line = 0u; line < lines; line++) { values[line][thread] = {{ at(v, "first + line", "head * VALUE_DIM + col") }}; }
        workgroupBarrier();
        if thread < lines { terms[thread] = terms_of(first + thread, thread, head); }
        workgroupBarrier();
        for (var line = 0u; line < lines; line++) {
            let own = terms[line];
            var sums = vec4f();
            {% for j in range(quads) %}sums += state{{ j }} * keys[line][{{ j }}]; {% endfor %}
            let recalled = dot(sums, vec4f(own.kept * own.k_scale));
            let change = own.strength * own.k_scale * (values[line][thread] - recalled);
            sums = vec4f();
            {% for j in range(quads) %}
            state{{ j }} = state{{ j }} * own.kept + keys[line][{{ j }}] * change;
            sums += state{{ j }} * queries[line][{{ j }}];
            {% endfor %}
            if owns { {{ at(out, "first + line", "head * VALUE_DIM + col") }} = dot(sums, vec4f(own.q_scale)); }
        }
        workgroupBarrier();
    }

    if owns {
        let after = (field(start, WRITE_SLOT) * {{ heads }}u + head) * KEY_DIM * VALUE_DIM + col;
        {% for i in range(key_dim) %}slots[after + {{ i * value_dim }}u] = state{{ i // 4 }}[{{ i % 4 }}]; {% endfor %}
    }
}
