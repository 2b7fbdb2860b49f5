{# A weight times one row of activations: the decode product, bound by how fast the weights stream in.

   A workgroup stages the row in shared memory, a chunk at a time, with the norm's factors applied and, if `integer`,
   rounded to int8. The norm's divisor is a scalar, so it waits until the end.
   The threads form teams. The lanes of a team take adjacent groups, and each uses its group of activations for
   `team_rows` rows of weights. A driver may move the first fetches behind the staging; NVIDIA's does, and is faster
   for it. #}
{% from "macros.wgsl" import quads %}
{% include "formats.wgsl" %}
{% include "dots.wgsl" %}
{{ quads(x) }}
{% set threads = lanes * teams %}
{% set chunk = lanes * steps %}
{% set chunks = (groups + chunk - 1) // chunk %}
const THREADS = {{ threads }}u;
const LANES = {{ lanes }}u;
const CHUNK = {{ chunk }}u; // groups
const BLOCK_ROWS = {{ block_rows }}u;

// Each lane's sum for each row, and then its sum of squares. The spare column spreads rows over the memory banks.
var<workgroup> partial: array<array<f32, LANES + 1u>, BLOCK_ROWS + 1u>;
var<workgroup> thread_squares: array<f32, THREADS>;
var<private> squares: f32;
{% if shelf is defined %}{% set exchange = "thread_squares" %}{% include "mail.wgsl" %}{% endif %}

{# Defines x0, x1 and so on, from `first` on. All loads come before any use, or drivers wait for them one by one. #}
{% macro inputs(count, first) %}
    {% for j in range(count) %}
    let plain{{ j }} = x_quad(row, {{ first }} + {{ j }}u);
    {% if shelf is defined %}let factors{{ j }} = factors_of({{ first }} + {{ j }}u);
    {% elif norm %}let factors{{ j }} = factors[min({{ first }} + {{ j }}u, {{ (x.width - 1) // 4 }}u)];{% endif %}
    {% endfor %}
    {% for j in range(count) %}
    let x{{ j }} = plain{{ j }}{% if norm %} * factors{{ j }}{% endif %};
    {% if norm %}squares += dot(plain{{ j }}, plain{{ j }});{% endif %}
    {% endfor %}
{% endmacro %}

{% if integer %}
var<workgroup> staged: array<array<vec4u, CHUNK>, 2>;
var<workgroup> staged_scales: array<array<vec2f, CHUNK>, 2>; // the scale, and the sum of the rounded values
{% set pieces = 2 * chunk %}

fn stage(row: u32, first_group: u32, half: u32) {
    {{ inputs(4, "first_group * 8u + half * 4u") }}
    let values = rounded(x0, x1, x2, x3);
    staged[half % 2u][half / 2u] = values.quants;
    staged_scales[half % 2u][half / 2u] = vec2f(values.scale, values.sum);
}

fn activations(group: u32) -> Activations {
    let scales = vec4f(staged_scales[0][group], staged_scales[1][group]);
    return Activations(array(staged[0][group], staged[1][group]), scales.xz, scales.yw);
}
{% else %}
var<workgroup> staged: array<array<vec4f, CHUNK + 1u>, 8>;
{% set pieces = 8 * chunk %}

fn stage(row: u32, first_group: u32, quad: u32) {
    {{ inputs(1, "first_group * 8u + quad") }}
    staged[quad % 8u][quad / 8u] = x0;
}

fn activations(group: u32) -> Activations {
    let x = array({% for j in range(8) %}staged[{{ j }}][group], {% endfor %});
    return Activations(x, vec2f(dot(x[0] + x[1] + x[2] + x[3], vec4f(1.0)), dot(x[4] + x[5] + x[6] + x[7], vec4f(1.0))));
}
{% endif %}

fn total(line: u32) -> f32 {
    var sums = vec4f();
    {% for lane in range(lanes) %}
    sums[{{ lane % 4 }}] += partial[line][{{ lane }}];
    {% endfor %}
    return dot(sums, vec4f(1.0));
}

{% for run in runs %}
{% set T = run.layout.dtype %}
{% set products = steps * team_rows %}
{% macro fetch(i) %}
        let w{{ i }} = fetch_{{ T }}(row{{ i % team_rows }}, min(first_group + {{ i // team_rows * lanes }}u + lane, {{ groups - 1 }}u));
{% endmacro %}
fn block_{{ loop.index0 }}(first: u32, end: u32, row: u32, thread: u32) {
    squares = 0.0;
    let lane = thread % LANES;
    let team = thread / LANES;
    {% for r in range(team_rows) %}
    let row{{ r }} = {{ run.at }}u + min(first + {{ r * teams }}u + team, end - 1u) * {{ run.layout.row_quads }}u;
    var sum{{ r }} = 0.0;
    {% endfor %}
    let line = thread * {{ 2 if gate else 1 }}u;
    let n = {{ run.first }}u + min(first + line, end - 1u);
    let added = addend(row, n);

    for (var first_group = 0u; first_group < {{ groups }}u; first_group += CHUNK) {
        {% for i in range([ahead, products] | min) %}{{ fetch(i) }}{% endfor %}
        {% for piece in range(0, pieces, threads) %}
        {% if piece + threads > pieces %}if thread < {{ pieces - piece }}u {% endif %}{ stage(row, first_group, {{ piece }}u + thread); }
        {% endfor %}
        {% if norm %}thread_squares[thread] = squares;{% endif %}
        workgroupBarrier();
        {% for i in range(products) %}
        {% if i + ahead < products %}{{ fetch(i + ahead) }}{% endif %}
        {% if i % team_rows == 0 %}let x{{ i // team_rows }} = activations({{ i // team_rows * lanes }}u + lane);{% endif %}
        sum{{ i % team_rows }} += dot_{{ T }}(w{{ i }}, x{{ i // team_rows }});
        {% endfor %}
        {% if chunks > 1 %}workgroupBarrier();{% endif %}
    }

    {% for r in range(team_rows) %}
    partial[{{ r * teams }}u + team][lane] = sum{{ r }};
    {% endfor %}
    {% if norm %}
    if team == 0u {
        var sum = 0.0;
        for (var other = lane; other < THREADS; other += LANES) { sum += thread_squares[other]; }
        partial[BLOCK_ROWS][lane] = sum;
    }
    {% endif %}
    {% if shelf is defined %}let changed = changes(row, n, line < BLOCK_ROWS, thread);{% endif %}
    workgroupBarrier();
    if line < BLOCK_ROWS && first + line < end {
        let scale = {% if norm %}inverseSqrt(total(BLOCK_ROWS) / {{ x.width }}.0 + {{ norm.eps }}){% else %}1.0{% endif %};
        {% set sums = ["(total(line) + changed.x)", "(total(line + 1u) + changed.y)"] if shelf is defined else ["total(line)", "total(line + 1u)"] %}
        finish(row, n, {{ sums[0] }} * scale{% if gate %}, {{ sums[1] }} * scale{% else %} + added{% endif %});
    }
}
{% endfor %}
{% include "epilogue.wgsl" %}
