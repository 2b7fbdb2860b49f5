{# What every product does with its sums. `n` counts the rows of the whole weight, where gate and up rows alternate.
   In a bank, whose matrices have `matrix_rows` rows each, a row of activations is one pick. #}
{% from "macros.wgsl" import at, functions, matrix_of %}
{{ functions() }}
{% set column = "n % " ~ matrix_rows ~ "u" if matrix_rows else "n" %}

{% if shelf is defined %}{% include "shelf.wgsl" %}{% endif %}

{# A product that streams has its adapter's change in its sums already. #}
{% set reduced = shelf is defined and tile_rows is defined %}
{% if reduced %}
// What the row's adapter adds: a row of B times what `reduce.wgsl` has left.
fn change(row: u32, n: u32) -> f32 {
    let b = b_row(row, n);
    var sums = vec4f();
    for (var octet = b.first; octet < b.end; octet++) {
        let bits = shelf[b.at + octet - b.first];
        let at = 2u * octet * ROW_CAPACITY + row;
        sums += fractions(bits.xy) * reduced[at] + fractions(bits.zw) * reduced[at + ROW_CAPACITY];
    }
    return dot(sums, vec4f(1.0));
}
{% endif %}

{% macro changed(n, sum) %}biased({{ n }}, {{ sum }}{% if reduced %} + change(row, {{ n }}){% endif %}){% endmacro %}
fn biased(n: u32, sum: f32) -> f32 {
    return sum{% if biased %} + {% if shelf is defined %}bitcast<f32>(shelf[{{ shelf.bias_at }}u + n / 4u][n % 4u]){% else %}bias[n]{% endif %}{% endif %};
}

fn addend(row: u32, n: u32) -> f32 {
    return {% if add is defined %}{{ at(add, "row", "n") }}{% else %}0.0{% endif %};
}

{% if gate %}
fn finish(row: u32, n: u32, gate: f32, up: f32) {
    let a = {{ changed("n", "gate") }};
    let b = {{ changed("n + 1u", "up") }};
    {{ at(out, "row", column ~ " / 2u") }} = {{ gate }};
}
{% else %}
fn finish(row: u32, n: u32, sum: f32) {
    {{ at(out, "row", column) }} = {{ changed("n", "sum") }};
}
{% endif %}

{% if tiles is defined %}
// A tile's rows are a range of places among the picks that `sort.wgsl` has sorted.
fn places(tile: u32) -> vec2u { return vec2u(sorted[3u * tile + 1u], sorted[3u * tile + 2u]); }
fn row_at(place: u32) -> u32 { return sorted[{{ 3 * tiles }}u + place]; }
fn matrix_of(tile: u32) -> u32 { return sorted[3u * tile]; }
{% elif tile_rows is defined %}
fn places(tile: u32) -> vec2u { return vec2u(tile * {{ tile_rows }}u, step.{{ count }}); }
fn row_at(place: u32) -> u32 { return place; }
{% elif matrix_rows %}
{{ matrix_of(x.pieces, routes if routes is defined else none) }}
{% endif %}

{# A workgroup takes one block of weight rows, all of one type, to the kernel's `block_N` for that run of rows. It says
   where in the run the block starts, and where the rows end that the block may have.
   With `rows_first` the rows lie along x, so that workgroups which read the same weights run at the same time.
   With `posting`, all but the last `blocks` along x post a rank. They come first, since devices tend to start them so. #}
{% set posting = blocks is defined %}
@compute @workgroup_size(THREADS)
fn main({% if posting %}@builtin(num_workgroups) grid: vec3u, {% endif %}@builtin(workgroup_id) {{ "id" if rows_first or posting else "group" }}: vec3u, @builtin(local_invocation_index) thread: u32) {
    {% if posting %}
    let posters = grid.x - {{ blocks }}u;
    if id.x < posters {
        post(id.y, id.x, thread);
        return;
    }
    let group = id - vec3u(posters, 0u, 0u);
    {% elif rows_first %}
    let group = id.yxz;
    {% endif %}
    {% if matrix_rows %}
    {% if tiles is defined %}if places(group.y).y == 0u { return; }{% endif %}
    let top = matrix_of(group.y) * {{ matrix_rows }}u;
    let first = top + group.x * {{ block_rows }}u;
    let end = min(first + {{ block_rows }}u, top + {{ matrix_rows }}u);
    {% for run in runs %}
    if (end > {{ run.first }}u) & (first < {{ run.first + run.rows }}u) {
        block_{{ loop.index0 }}(max(first, {{ run.first }}u) - {{ run.first }}u, min(end - {{ run.first }}u, {{ run.rows }}u), group.y, thread);
        {% if not loop.last %}workgroupBarrier();{% endif %}
    }
    {% endfor %}
    {% else %}
    {% set before = namespace(blocks=0) %}
    {% for run in runs %}
    {% set end = before.blocks + (run.rows + block_rows - 1) // block_rows %}
    {% if not loop.last %}if group.x < {{ end }}u {% endif %}{
        block_{{ loop.index0 }}((group.x - {{ before.blocks }}u) * {{ block_rows }}u, {{ run.rows }}u, group.y, thread);
    }{% if not loop.last %} else{% endif %}
    {% set before.blocks = end %}
    {% endfor %}
    {% endif %}
}
