{# `matmul.wgsl` for a device with matrix units.

   `norm.wgsl` has scaled each row of `x` into the range of f16, and `row_scales` undoes that. A workgroup unpacks DEPTH
   groups of both tiles at a time, and each of its subgroups keeps `each_n` by `each_m` tiles of sums. In a small tile
   `deep` subgroups share those groups, and add up their sums at the end. A thread fetches its share `ahead` rounds early.

   The order of columns is free if both tiles have the same. Quads are in the order xzyw, which is cheaper to unpack, and
   the groups of a line are interleaved by SPREAD pairs of quads, so that adjacent threads write to different banks. #}
{% include "formats.wgsl" %}
{% include "units.wgsl" %}
{% set across = block_rows // (16 * each_n) %}
{% set down = tile_rows // (16 * each_m) %}
{% set threads = across * down * deep * 32 %}
{% set w_loads = (block_rows * depth + threads - 1) // threads %}
{% set x_loads = tile_rows * 4 * depth // threads %}
{% set line = depth * 8 + 2 %}
{% set spread = 8 // depth %}
const THREADS = {{ threads }}u;
const DEPTH = {{ depth }}u;
const DEEP = {{ deep }}u;
const LINE = {{ line }}u;
const SPREAD = {{ spread }}u;
const END = {{ halves // 32 }}u; // groups

var<workgroup> w_tile: array<vec4<f16>, {{ block_rows * line }}>;
var<workgroup> x_tile: array<vec4<f16>, {{ tile_rows * line }}>;
var<workgroup> results: array<f32, THREADS / SUBGROUP * 256u>;

{% for layout in layouts %}
{% set T = layout.dtype %}
fn halves_{{ T }}(bits: Bits_{{ T }}, j: u32) -> vec4<f16> {
    {% if layout.quantized %}
    // In the low bits of the f16 for 1024, a byte counts ones.
    let quants = quants_{{ T }}(bits, j);
    let counted = halves((vec2u(quants, quants >> 8u) & vec2u(0x00ff00ffu)) ^ vec2u(0x64806480u)) - 1152.0h;
    let scales = vec4<f16>(scales_{{ T }}(bits));
    return fma(counted, vec4(scales[j / 4u]), vec4(-scales[2u + j / 4u]));
    {% else %}
    return vec4<f16>(weights_{{ T }}(bits, j).xzyw);
    {% endif %}
}
{% endfor %}

{% for run in runs %}
{% set T = run.layout.dtype %}
{% macro fetch(stage, first) %}
        {% for i in range(w_loads) %}
        bits{{ stage }}_{{ i }} = fetch_{{ T }}(w_row{{ i }}, min({{ first }} + thread % DEPTH, {{ groups - 1 }}u));
        {% endfor %}
        {% for i in range(x_loads) %}
        next{{ stage }}_{{ i }} = x[x_row{{ i }} + min({{ first }}, END - DEPTH) * 4u];
        {% endfor %}
{% endmacro %}
fn block_{{ loop.index0 }}(first: u32, end: u32, tile: u32, thread: u32) {
    let rows = places(tile);
    let team = thread / SUBGROUP / DEEP;
    let own_n = team % {{ across }}u * {{ 16 * each_n }}u;
    let own_m = team / {{ across }}u * {{ 16 * each_m }}u;
    let own_k = thread / SUBGROUP % DEEP * (8u * DEPTH / DEEP);
    {% for m in range(each_m) %}{% for n in range(each_n) %}var sum{{ m }}_{{ n }} = Sums(); {% endfor %}{% endfor %}

    let w_place = thread / DEPTH * LINE + thread % DEPTH * SPREAD * 2u;
    let x_place = thread / (DEPTH * 4u) * LINE + thread % (DEPTH * 4u) * 2u;
    let x_pair = thread % 8u / SPREAD * 4u + thread % (DEPTH * 4u) / 8u * SPREAD + thread % SPREAD;
    {% for i in range(w_loads) %}
    let w_row{{ i }} = {{ run.at }}u + min(first + ({{ i * threads }}u + thread) / DEPTH, end - 1u) * {{ run.layout.row_quads }}u;
    {% endfor %}
    {% for i in range(x_loads) %}
    let x_row{{ i }} = row_at(min(rows.x + ({{ i * threads }}u + thread) / (DEPTH * 4u), rows.y - 1u)) * END * 4u + x_pair;
    {% endfor %}
    {% for stage in range(ahead) %}
    {% for i in range(w_loads) %}var bits{{ stage }}_{{ i }}: Bits_{{ T }}; {% endfor %}
    {% for i in range(x_loads) %}var next{{ stage }}_{{ i }}: vec4u; {% endfor %}
    {{ fetch(stage, stage * depth ~ "u") }}
    {% endfor %}

    // Where it knows the length, NVIDIA's driver unrolls this loop, and then fetches nothing ahead.
    for (var group = 0u; group < END + (step.rows >> 31u); group += {{ ahead }}u * DEPTH) {
        {% for stage in range(ahead) %}
        {% for i in range(w_loads) %}
        {% if block_rows * depth < threads %}if thread < {{ block_rows }}u * DEPTH {% endif %}{
            {% for j in range(8) %}
            w_tile[w_place + {{ i * threads // depth * line + j // (2 * spread) * 16 + j % (2 * spread) }}u] = halves_{{ T }}(bits{{ stage }}_{{ i }}, {{ j }}u);
            {% endfor %}
        }
        {% endfor %}
        {% for i in range(x_loads) %}{% for pair in ["xy", "zw"] %}
        x_tile[x_place + {{ i * threads // (depth * 4) * line + loop.index0 }}u] = halves(next{{ stage }}_{{ i }}.{{ pair }});
        {% endfor %}{% endfor %}
        {{ fetch(stage, "group + " ~ (stage + ahead) * depth ~ "u") }}
        workgroupBarrier();
        {% for k in range(0, 8 * depth // deep, 4) %}
        {
            {% for n in range(each_n) %}
            let w{{ n }} = coopLoad<Right>(&w_tile[own_n * LINE + own_k + {{ 16 * n * line + k }}u], LINE);
            {% endfor %}
            {% for m in range(each_m) %}
            let x{{ m }} = coopLoadT<Left>(&x_tile[own_m * LINE + own_k + {{ 16 * m * line + k }}u], LINE);
            {% for n in range(each_n) %}sum{{ m }}_{{ n }} = coopMultiplyAdd(x{{ m }}, w{{ n }}, sum{{ m }}_{{ n }}); {% endfor %}
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
        {% endfor %}
    }

    {% for m in range(each_m) %}{% for n in range(each_n) %}
    coopStoreT(sum{{ m }}_{{ n }}, &results[thread / SUBGROUP * 256u], 16u);
    workgroupBarrier();
    finish_tile(thread, vec2u(rows.x + own_m + {{ 16 * m }}u, rows.y), {{ run.first }}u + first + own_n + {{ 16 * n }}u, {{ run.first }}u + end);
    workgroupBarrier();
    {% endfor %}{% endfor %}
}
{% endfor %}

fn total(at: u32) -> f32 {
    return results[at]{% for other in range(1, deep) %} + results[at + {{ 256 * other }}u]{% endfor %};
}

// Finishes the tile that the thread's team has in `results`, as far as it lies before the weight's row `end`.
fn finish_tile(thread: u32, rows: vec2u, first_n: u32, end: u32) {
    {% set width = 2 if gate else 1 %}
    let tile = thread / (SUBGROUP * DEEP) * DEEP * 256u;
    let at = thread % (SUBGROUP * DEEP) * {{ width }}u;
    let n = min(first_n + at % 16u, end - 1u);
    {% set items = range(0, 256, 32 * deep * width) %}
    {% for i in items %}
    let row{{ i }} = row_at(min(rows.x + (at + {{ i }}u) / 16u, rows.y - 1u));
    let extra{{ i }} = vec2f(row_scales[row{{ i }}], addend(row{{ i }}, n));
    {% endfor %}
    {% for i in items %}
    if (at < 256u) & (n == first_n + at % 16u) & (rows.x + (at + {{ i }}u) / 16u < rows.y) {
        let sum = total(tile + at + {{ i }}u) * extra{{ i }}.x;
        finish(row{{ i }}, n, sum{% if gate %}, total(tile + at + {{ i + 1 }}u) * extra{{ i }}.x{% else %} + extra{{ i }}.y{% endif %});
    }
    {% endfor %}
}
{% include "epilogue.wgsl" %}
