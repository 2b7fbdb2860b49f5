{# A weight times many rows of activations: the prefill product, bound by arithmetic.

   A workgroup computes `block_rows` weight rows by `tile_rows` activation rows, one group of 32 columns at a time, from
   tiles unpacked into shared memory. A thread keeps `each_n` by `each_m` sums in registers, and fetches its share of the
   next tiles while it multiplies. #}
{% from "macros.wgsl" import quads %}
{% include "formats.wgsl" %}
{{ quads(x) }}
{% set across = block_rows // each_n %}
{% set down = tile_rows // each_m %}
{% set threads = across * down %}
{% set x_loads = tile_rows * 8 // threads %}
const THREADS = {{ threads }}u;
const BLOCK_ROWS = {{ block_rows }}u;

var<workgroup> w_tile: array<array<vec4f, BLOCK_ROWS>, 8>;
var<workgroup> x_tile: array<vec4f, {{ tile_rows * 8 }}>;

// Which weight row of the block a column of the tile holds. A gate and its up row go to the same thread.
fn weight_row(column: u32) -> u32 {
    return {% if gate %}column % (BLOCK_ROWS / 2u) * 2u + column / (BLOCK_ROWS / 2u){% else %}column{% endif %};
}

{% for run in runs %}
{% set T = run.layout.dtype %}
fn block_{{ loop.index0 }}(first: u32, end: u32, tile: u32, thread: u32) {
    let rows = places(tile);
    let column = thread % {{ across }}u;
    let line = thread / {{ across }}u;
    {% for m in range(each_m) %}{% for n in range(each_n) %}var sum{{ m }}_{{ n }} = 0.0; {% endfor %}{% endfor %}

    let w_row = {{ run.at }}u + min(first + weight_row(thread % BLOCK_ROWS), end - 1u) * {{ run.layout.row_quads }}u;
    var bits = fetch_{{ T }}(w_row, 0u);
    {% for i in range(x_loads) %}
    let x_row{{ i }} = row_at(min(rows.x + ({{ i * threads }}u + thread) / 8u, rows.y - 1u));
    var next{{ i }} = x_quad(x_row{{ i }}, thread % 8u);
    {% endfor %}

    for (var group = 1u; group <= {{ groups }}u; group++) {
        {% set sharers = threads // block_rows %}
        {% for j in range(8) %}
        if thread / BLOCK_ROWS == {{ j * sharers // 8 }}u { w_tile[{{ j }}][thread % BLOCK_ROWS] = weights_{{ T }}(bits, {{ j }}u); }
        {% endfor %}
        {% for i in range(x_loads) %}
        x_tile[{{ i * threads }}u + thread] = next{{ i }};
        next{{ i }} = x_quad(x_row{{ i }}, group * 8u + thread % 8u);
        {% endfor %}
        bits = fetch_{{ T }}(w_row, min(group, {{ groups - 1 }}u));
        workgroupBarrier();
        for (var j = 0u; j < 8u; j++) {
            {% for n in range(each_n) %}
            let w{{ n }} = w_tile[j][{{ n * across }}u + column];
            {% endfor %}
            {% for m in range(each_m) %}
            let x{{ m }} = x_tile[({{ m * down }}u + line) * 8u + j];
            {% for n in range(each_n) %}
            sum{{ m }}_{{ n }} = add_dot(sum{{ m }}_{{ n }}, w{{ n }}, x{{ m }});
            {% endfor %}
            {% endfor %}
        }
        workgroupBarrier();
    }

    {% for m in range(each_m) %}{% for n in range(each_n // 2 if gate else each_n) %}
    {
        let place = rows.x + {{ m * down }}u + line;
        let within = first + weight_row({{ n * across }}u + column);
        let n = {{ run.first }}u + within;
        if place < rows.y && within < end {
            let row = row_at(place);
            finish(row, n, sum{{ m }}_{{ n }}{% if gate %}, sum{{ m }}_{{ n + each_n // 2 }}{% else %} + addend(row, n){% endif %});
        }
    }
    {% endfor %}{% endfor %}
}
{% endfor %}
{% include "epilogue.wgsl" %}
