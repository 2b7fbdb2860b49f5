{# `prefill.wgsl` for a device with matrix units, and a cache of f16.

   Each subgroup keeps 16 queries and their sums in tiles, and the workgroup walks their keys in rounds. Scores go through
   shared memory, where two threads turn those of a query into weights. Sums can be scaled only there too. So the peak
   that weights are relative to stays behind the highest score, until f16 could no longer hold them.

   The sums of a wide head would not fit in registers. It is cut into `bands` of columns, each with its own workgroup. #}
{% from "macros.wgsl" import visible_keys %}
{% include "heads.wgsl" %}
{% include "units.wgsl" %}
{% set queries = threads // 2 %}
{% set key_loads = range((round * quads + threads - 1) // threads) %}
{% set value_loads = range((round * quads // bands + threads - 1) // threads) %}
{% set columns = range(0, quads, 4) %}
{% set summed = range(0, quads // bands, 4) %}
const THREADS = {{ threads }}u;
const TILE_HEADS = {{ tile_heads }}u;
const ROUND = {{ round }}u; // keys
const BAND = {{ quads // bands }}u; // quads
const LINE = QUADS + 2u;
const SCORE_LINE = ROUND / 4u + 1u;
const WEIGHT_LINE = ROUND / 4u + 2u;
const LAG = 8.0;

var<workgroup> tile: array<vec4<f16>, {{ [queries, 2 * round] | max }}u * LINE>; // the queries, and later keys and values
var<workgroup> scores: array<vec4f, {{ queries }}u * SCORE_LINE>;
var<workgroup> weights: array<vec4<f16>, {{ queries }}u * WEIGHT_LINE>;
var<workgroup> moved: vec4u; // whether this round moves a peak that sums are relative to

{% macro fetch(first) %}
        let head = cached_head(table, clamp({{ first }}, oldest, newest), kv_head);
        {% for u in key_loads %}
        let item{{ u }} = ({{ u * threads }}u + thread) % (ROUND * QUADS);
        key{{ u }} = get_keys(head, clamp({{ first }} + item{{ u }} % ROUND, oldest, newest) % PAGE, item{{ u }} / ROUND);
        {% endfor %}
        {% for u in value_loads %}
        let at{{ u }} = ({{ u * threads }}u + thread) % (ROUND * BAND);
        value{{ u }} = get_values(head, clamp({{ first }} + at{{ u }} / BAND, oldest, newest) % PAGE, first_quad + at{{ u }} % BAND);
        {% endfor %}
{% endmacro %}

fn attend(row: u32, rows: u32, first_head: u32, band: u32, thread: u32) {
    {{ visible_keys(table_at) }}
    let first_quad = {% if bands > 1 %}band * BAND{% else %}0u{% endif %};
    {% for u in key_loads %}var key{{ u }}: Cached; {% endfor %}
    {% for u in value_loads %}var value{{ u }}: Cached; {% endfor %}
    { {{ fetch("oldest / ROUND * ROUND") }} }

    for (var i = thread; i < {{ queries }}u * QUADS; i += THREADS) {
        let query = i / QUADS;
        let values = q_quad(row + min(query / TILE_HEADS, rows - 1u), first_head + query % TILE_HEADS, i % QUADS);
        tile[query * LINE + i % QUADS] = vec4<f16>(values * {{ scale }});
    }
    workgroupBarrier();
    let first_query = thread / SUBGROUP * 16u;
    {% for c in columns %}
    let queries{{ c }} = coopLoadT<Left>(&tile[first_query * LINE + {{ c }}u], LINE);
    {% endfor %}
    {% for c in summed %}var sums{{ c }} = Sums(); {% endfor %}

    let query = first_query + thread % 16u;
    let half = thread / 16u % 2u;
    let own = min(index + query / TILE_HEADS, last_own);
    let last_seen = last_visible(own, newest);
    let sunk = sink(first_head + query % TILE_HEADS);
    var peak = sunk.x;
    var mass = select(0.0, sunk.y, half == 0u);
    let own_sums = query * SCORE_LINE + 2u * half;

    for (var round = oldest / ROUND * ROUND; round <= newest; round += ROUND) {
        workgroupBarrier();
        {% for u in key_loads %}
        let item{{ u }} = ({{ u * threads }}u + thread) % (ROUND * QUADS);
        tile[item{{ u }} % ROUND * LINE + item{{ u }} / ROUND] = halves(key{{ u }});
        {% endfor %}
        {% for u in value_loads %}
        let at{{ u }} = ({{ u * threads }}u + thread) % (ROUND * BAND);
        tile[(ROUND + at{{ u }} / BAND) * LINE + at{{ u }} % BAND] = halves(value{{ u }});
        {% endfor %}
        { {{ fetch("round + ROUND") }} }
        if thread == 0u { moved.x = 0u; }
        workgroupBarrier();

        {% for k in range(0, round, 16) %}var dots{{ k }} = Sums(); {% endfor %}
        {% for c in columns %}{% for k in range(0, round, 16) %}
        dots{{ k }} = coopMultiplyAdd(queries{{ c }}, coopLoad<Right>(&tile[{{ k }}u * LINE + {{ c }}u], LINE), dots{{ k }});
        {% endfor %}{% endfor %}
        {% for k in range(0, round, 16) %}
        coopStoreT(dots{{ k }}, &scores[first_query * SCORE_LINE + {{ k // 4 }}u], SCORE_LINE);
        {% endfor %}
        workgroupBarrier();

        var highest = MASKED;
        {% for j in range(round // 8) %}
        let ages{{ j }} = last_seen - round - half * (ROUND / 2u) - vec4u(0, 1, 2, 3) - {{ 4 * j }}u;
        let seen{{ j }} = ages{{ j }} <= vec4u(last_seen - first_visible(own));
        let dots_{{ j }} = scores[query * SCORE_LINE + half * (ROUND / 8u) + {{ j }}u];
        let scores{{ j }} = select(vec4f(MASKED), vec4f({% for c in "xyzw" %}capped(dots_{{ j }}.{{ c }}), {% endfor %}), seen{{ j }});
        {% for c in "xyzw" %}highest = max(highest, scores{{ j }}.{{ c }}); {% endfor %}
        {% endfor %}
        highest = max(highest, subgroupShuffleXor(highest, 16u));
        var fade = 1.0;
        if highest > peak + LAG {
            if round > oldest { moved.x = 1u; }
            fade = weight(peak, highest);
            mass *= fade;
            peak = highest;
        }
        {% for j in range(round // 8) %}
        let weights{{ j }} = select(vec4f(), exp(scores{{ j }} - peak), seen{{ j }});
        weights[query * WEIGHT_LINE + half * (ROUND / 8u) + {{ j }}u] = vec4<f16>(weights{{ j }});
        mass += dot(weights{{ j }}, vec4f(1.0));
        {% endfor %}

        if workgroupUniformLoad(&moved).x != 0u {
            {% for c in summed %}
            coopStoreT(sums{{ c }}, &scores[first_query * SCORE_LINE], SCORE_LINE);
            workgroupBarrier();
            scores[own_sums] *= fade;
            scores[own_sums + 1u] *= fade;
            workgroupBarrier();
            sums{{ c }} = coopLoadT<Sums>(&scores[first_query * SCORE_LINE], SCORE_LINE);
            workgroupBarrier();
            {% endfor %}
        }
        {% for k in range(0, round, 16) %}
        let left{{ k }} = coopLoadT<Left>(&weights[first_query * WEIGHT_LINE + {{ k // 4 }}u], WEIGHT_LINE);
        {% for c in summed %}
        sums{{ c }} = coopMultiplyAdd(left{{ k }}, coopLoadT<Right>(&tile[(ROUND + {{ k }}u) * LINE + {{ c }}u], LINE), sums{{ c }});
        {% endfor %}
        {% endfor %}
    }

    mass += subgroupShuffleXor(mass, 16u);
    {% for c in summed %}
    coopStoreT(sums{{ c }}, &scores[first_query * SCORE_LINE], SCORE_LINE);
    workgroupBarrier();
    if query / TILE_HEADS < rows {
        {% for j in range(2) %}
        put(row + query / TILE_HEADS, first_head + query % TILE_HEADS, first_quad + {{ c + j }}u + 2u * half, scores[own_sums + {{ j }}u] / mass);
        {% endfor %}
    }
    workgroupBarrier();
    {% endfor %}
}
{% include "spans.wgsl" %}
