{# `matmul.wgsl` for a device with matrix units, which multiply 16 × 16 tiles of f16 into sums of f32.

   `norm.wgsl` has scaled each row of `x` into the range of f16, and `row_scales` undoes that. A workgroup unpacks DEPTH
   columns of both tiles at a time, and each of its subgroups keeps `each_n` by `each_m` tiles of sums. #}
{% include "formats.wgsl" %}
{% set across = block_rows // (16 * each_n) %}
{% set down = tile_rows // (16 * each_m) %}
{% set threads = across * down * subgroup_size %}
{% set depth = [threads // block_rows, 2] | min %}
{% set x_loads = tile_rows * 4 * depth // threads %}
const THREADS = {{ threads }}u;
const SUBGROUP = {{ subgroup_size }}u;
const DEPTH = {{ depth }}u; // groups
const LINE = DEPTH * 8u + 2u; // quads, with a gap that spreads rows over the memory banks

var<workgroup> w_tile: array<vec4<f16>, {{ block_rows }}u * LINE>;
var<workgroup> x_tile: array<vec4<f16>, {{ tile_rows }}u * LINE>;
var<workgroup> results: array<f32, {{ across * down * 256 }}>;

{% for run in runs %}
{% set T = run.layout.dtype %}
{% macro fetch(first) %}
        bits = fetch_{{ T }}(w_row, min({{ first }} + thread % DEPTH, {{ groups - 1 }}u));
        {% for i in range(x_loads) %}
        next{{ i }} = x[x_row{{ i }} + ({{ first }}) * 4u];
        {% endfor %}
{% endmacro %}
fn block_{{ loop.index0 }}(first: u32, end: u32, tile: u32, thread: u32) {
    let rows = places(tile);
    let subgroup = thread / SUBGROUP;
    let own_n = subgroup % {{ across }}u * {{ 16 * each_n }}u;
    let own_m = subgroup / {{ across }}u * {{ 16 * each_m }}u;
    {% for m in range(each_m) %}{% for n in range(each_n) %}
    var sum{{ m }}_{{ n }} = coop_mat16x16<f32, C>();
    {% endfor %}{% endfor %}

    let w_row = {{ run.at }}u + min(first + thread / DEPTH, end - 1u) * {{ run.layout.row_quads }}u;
    var bits: Bits_{{ T }};
    {% for i in range(x_loads) %}
    let x_line{{ i }} = ({{ i * threads }}u + thread) / (DEPTH * 4u);
    let x_row{{ i }} = row_at(min(rows.x + x_line{{ i }}, rows.y - 1u)) * {{ halves // 8 }}u + thread % (DEPTH * 4u);
    var next{{ i }}: vec4u;
    {% endfor %}
    {{ fetch("0u") }}

    for (var group = DEPTH; group < {{ groups }}u + DEPTH; group += DEPTH) {
        if thread < {{ block_rows }}u * DEPTH {
            {% for j in range(8) %}
            w_tile[thread / DEPTH * LINE + thread % DEPTH * 8u + {{ j }}u] = vec4<f16>(weights_{{ T }}(bits, {{ j }}u));
            {% endfor %}
        }
        {% for i in range(x_loads) %}{% for pair in ["xy", "zw"] %}
        x_tile[x_line{{ i }} * LINE + thread % (DEPTH * 4u) * 2u + {{ loop.index0 }}u] = halves(next{{ i }}.{{ pair }});
        {% endfor %}{% endfor %}
        if group < {{ groups }}u { {{ fetch("group") }} }
        workgroupBarrier();
        {% for k in range(2 * depth) %}
        {
            {% for n in range(each_n) %}
            let w{{ n }} = coopLoad<coop_mat16x16<f16, B>>(&w_tile[(own_n + {{ 16 * n }}u) * LINE + {{ 4 * k }}u], LINE);
            {% endfor %}
            {% for m in range(each_m) %}
            let x{{ m }} = coopLoadT<coop_mat16x16<f16, A>>(&x_tile[(own_m + {{ 16 * m }}u) * LINE + {{ 4 * k }}u], LINE);
            {% for n in range(each_n) %}
            sum{{ m }}_{{ n }} = coopMultiplyAdd(x{{ m }}, w{{ n }}, sum{{ m }}_{{ n }});
            {% endfor %}
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
    }

    {% for m in range(each_m) %}{% for n in range(each_n) %}
    coopStoreT(sum{{ m }}_{{ n }}, &results[subgroup * 256u], 16u);
    workgroupBarrier();
    finish_tile(thread, vec2u(rows.x + own_m + {{ 16 * m }}u, rows.y), {{ run.first }}u + first + own_n + {{ 16 * n }}u, {{ run.first }}u + end);
    workgroupBarrier();
    {% endfor %}{% endfor %}
}
{% endfor %}

fn halves(bits: vec2u) -> vec4<f16> {
    return vec4<f16>(vec4f(unpack2x16float(bits.x), unpack2x16float(bits.y)));
}

// Finishes the subgroup's tile in `results`, as far as it lies before the weight's row `end`.
fn finish_tile(thread: u32, rows: vec2u, first_n: u32, end: u32) {
    {% set width = 2 if gate else 1 %}
    let tile = thread / SUBGROUP * 256u;
    let at = thread % SUBGROUP * {{ width }}u;
    let n = min(first_n + at % 16u, end - 1u);
    {% set items = range(0, 256, subgroup_size * width) %}
    {% for i in items %}
    let row{{ i }} = row_at(min(rows.x + (at + {{ i }}u) / 16u, rows.y - 1u));
    let extra{{ i }} = vec2f(row_scales[row{{ i }}], addend(row{{ i }}, n));
    {% endfor %}
    {% for i in items %}
    if n == first_n + at % 16u && rows.x + (at + {{ i }}u) / 16u < rows.y {
        let sum = results[tile + at + {{ i }}u] * extra{{ i }}.x;
        finish(row{{ i }}, n, sum{% if gate %}, results[tile + at + {{ i + 1 }}u] * extra{{ i }}.x{% else %} + extra{{ i }}.y{% endif %});
    }
    {% endfor %}
}
{% include "epilogue.wgsl" %}
