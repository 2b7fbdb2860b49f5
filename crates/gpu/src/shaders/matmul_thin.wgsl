{# A weight times a few rows of activations, which `planes.wgsl` has laid out. Square tiles would be too few to fill the
   device, so as in `matvec.wgsl` the lanes of a team take adjacent groups of the same `each_n` rows of weights. A lane
   unpacks its groups once for `tile_rows` rows of activations, which it reads through the cache. #}
{% include "formats.wgsl" %}
{% include "dots.wgsl" %}
{% set teams = block_rows // each_n %}
{% set width = 2 if gate else 1 %}
const THREADS = {{ lanes * teams }}u;
const LANES = {{ lanes }}u;
const GROUPS = {{ groups }}u;
const BLOCK_ROWS = {{ block_rows }}u;
const SUMS = BLOCK_ROWS * {{ tile_rows }}u;

// The spare column spreads sums over the memory banks.
var<workgroup> partial: array<array<f32, LANES + 1u>, SUMS>;

{% if integer %}
fn activations(at: u32) -> Activations {
    let scales = bitcast<vec4f>(x[at + 2u * GROUPS]);
    return Activations(array(x[at], x[at + GROUPS]), scales.xy, scales.zw);
}
{% endif %}

fn total(line: u32) -> f32 {
    var sums = vec4f();
    {% for lane in range(lanes) %}sums[{{ lane % 4 }}] += partial[line][{{ lane }}]; {% endfor %}
    return dot(sums, vec4f(1.0));
}

{% for run in runs %}
{% set T = run.layout.dtype %}
fn block_{{ loop.index0 }}(first: u32, end: u32, tile: u32, thread: u32) {
    let rows = places(tile);
    let lane = thread % LANES;
    let team = thread / LANES;
    {% for n in range(each_n) %}
    let w_row{{ n }} = {{ run.at }}u + min(first + {{ n * teams }}u + team, end - 1u) * {{ run.layout.row_quads }}u;
    var next{{ n }} = fetch_{{ T }}(w_row{{ n }}, lane);
    {% for m in range(tile_rows) %}var sum{{ m }}_{{ n }} = 0.0; {% endfor %}
    {% endfor %}

    for (var group = lane; group < GROUPS; group += LANES) {
        {% for n in range(each_n) %}let bits{{ n }} = next{{ n }}; {% endfor %}
        {% for n in range(each_n) %}next{{ n }} = fetch_{{ T }}(w_row{{ n }}, min(group + LANES, GROUPS - 1u)); {% endfor %}
        {% if integer %}
        {% for m in range(tile_rows) %}
        let x{{ m }} = activations((rows.x + {{ m }}u) * 3u * GROUPS + group);
        {% for n in range(each_n) %}sum{{ m }}_{{ n }} += dot_{{ T }}(bits{{ n }}, x{{ m }}); {% endfor %}
        {% endfor %}
        {% else %}
        {% for j in range(8) %}
        {
            {% for n in range(each_n) %}let w{{ n }} = weights_{{ T }}(bits{{ n }}, {{ j }}u); {% endfor %}
            {% for m in range(tile_rows) %}
            let x{{ m }} = bitcast<vec4f>(x[(rows.x * 8u + {{ 8 * m + j }}u) * GROUPS + group]);
            {% for n in range(each_n) %}sum{{ m }}_{{ n }} = add_dot(sum{{ m }}_{{ n }}, w{{ n }}, x{{ m }}); {% endfor %}
            {% endfor %}
        }
        {% endfor %}
        {% endif %}
    }

    {% for m in range(tile_rows) %}{% for n in range(each_n) %}
    partial[{{ m * block_rows + n * teams }}u + team][lane] = sum{{ m }}_{{ n }};
    {% endfor %}{% endfor %}
    workgroupBarrier();
    for (var line = thread * {{ width }}u; line < SUMS; line += THREADS * {{ width }}u) {
        let row = rows.x + line / BLOCK_ROWS;
        let within = first + line % BLOCK_ROWS;
        if (row < rows.y) & (within < end) {
            let n = {{ run.first }}u + within;
            let scale = {% if norm %}row_scales[row]{% else %}1.0{% endif %};
            let added = addend(row, n);
            finish(row, n, total(line) * scale{% if gate %}, total(line + 1u) * scale{% else %} + added{% endif %});
        }
    }
}
{% endfor %}
{% include "epilogue.wgsl" %}
