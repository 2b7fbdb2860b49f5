{# Attention for many rows of a sequence, with an online softmax (Dao et al., 2022). `store.wgsl` has filled the cache.

   A workgroup has `tile_rows` rows by `tile_heads` query heads, which share a cache head. It walks their keys in rounds
   of one key a thread: scores, then weights, then values. Only one round's scores exist at a time. #}
{% from "macros.wgsl" import visible_keys %}
{% include "heads.wgsl" %}
{% set queries = tile_rows * tile_heads %}
{% set parts = [16, threads // queries] | min %}
{% set slices = [threads // quads, threads // 4] | min %}
{% set unroll = 4 if quads % 4 == 0 else 1 %}
const THREADS = {{ threads }}u;
const QUERIES = {{ queries }}u;
const TILE_HEADS = {{ tile_heads }}u;
const PARTS = {{ parts }}u; // threads that turn one query's scores into weights
const SLICES = {{ slices }}u; // threads that add up one quad of the values

var<workgroup> tile: array<array<vec4f, QUADS>, QUERIES>;
var<workgroup> scores: array<array<f32, THREADS + 4u>, QUERIES>;
var<workgroup> by_part: array<array<f32, PARTS>, QUERIES>;
var<workgroup> by_query: array<f32, QUERIES>;
var<workgroup> by_slice: array<vec4f, THREADS>;

// Attends for `rows` rows of one sequence.
fn attend(row: u32, rows: u32, first_head: u32, band: u32, thread: u32) {
    {{ visible_keys(table_at) }}

    for (var i = thread; i < QUERIES * QUADS; i += THREADS) {
        let query = i / QUADS;
        let own_row = row + min(query / TILE_HEADS, rows - 1u);
        tile[query][i % QUADS] = q_quad(own_row, first_head + query % TILE_HEADS, i % QUADS) * {{ scale }};
    }
    workgroupBarrier();

    let weighs = thread < QUERIES * PARTS;
    let query = thread / PARTS;
    let part = thread % PARTS;
    let sunk = sink(first_head + query % TILE_HEADS);
    var peak = sunk.x;
    var mass = select(0.0, sunk.y, part == 0u);
    let quad = thread % QUADS;
    let slice = thread / QUADS;
    {% for i in range(queries) %}var sum{{ i }} = vec4f(); {% endfor %}

    {# An encoder has all its pages. Its rounds start at fixed keys, so that its sums do not depend on the tiles. #}
    {% set edge = "THREADS" if both_ways else "PAGE" %}
    for (var round = oldest / {{ edge }} * {{ edge }}; round <= newest; round += THREADS) {
        let key = round + thread;
        let safe = clamp(key, oldest, newest);
        let keys_at = cached_head(table, safe, kv_head);
        {% for i in range(queries) %}var score{{ i }} = 0.0; {% endfor %}
        if key <= newest {
            for (var j = 0u; j < QUADS; j += {{ unroll }}u) {
                {% for u in range(unroll) %}
                let k{{ u }} = unpack(get_keys(keys_at, safe % PAGE, j + {{ u }}u));
                {% endfor %}
                {% for u in range(unroll) %}{% for i in range(queries) %}
                score{{ i }} = add_dot(score{{ i }}, k{{ u }}, tile[{{ i }}][j + {{ u }}u]);
                {% endfor %}{% endfor %}
            }
        }
        {% for i in range(queries) %}
        {% set own = "min(index + " ~ (i // tile_heads) ~ "u, last_own)" %}
        scores[{{ i }}][thread] = select(MASKED, capped(score{{ i }}), (first_visible({{ own }}) <= key) & (key <= last_visible({{ own }}, newest)));
        {% endfor %}
        workgroupBarrier();

        if weighs {
            var highest = peak;
            for (var i = part; i < THREADS; i += PARTS) { highest = max(highest, scores[query][i]); }
            by_part[query][part] = highest;
        }
        workgroupBarrier();
        if weighs {
            let before = peak;
            for (var i = 0u; i < PARTS; i++) { peak = max(peak, by_part[query][i]); }
            let fade = weight(before, peak);
            mass *= fade;
            for (var i = part; i < THREADS; i += PARTS) {
                let score = scores[query][i];
                let own = select(weight(score, peak), 0.0, score <= MASKED);
                scores[query][i] = own;
                mass += own;
            }
            if part == 0u { by_query[query] = fade; }
        }
        workgroupBarrier();

        {% for i in range(queries) %}sum{{ i }} *= by_query[{{ i }}]; {% endfor %}
        if slice < SLICES {
            for (var i = slice * 4u; i < min(THREADS, newest + 1u - round); i += SLICES * 4u) {
                let values_at = cached_head(table, round + i, kv_head);
                {% for u in range(4) %}
                let v{{ u }} = unpack(get_values(values_at, clamp(round + i + {{ u }}u, oldest, newest) % PAGE, quad));
                {% endfor %}
                {% for i in range(queries) %}{% for u in range(4) %}
                sum{{ i }} += scores[{{ i }}][i + {{ u }}u] * v{{ u }};
                {% endfor %}{% endfor %}
            }
        }
        workgroupBarrier();
    }

    if weighs { by_part[query][part] = mass; }
    for (var i = 0u; i < min(rows * TILE_HEADS, QUERIES); i++) {
        var sum = sum0;
        {% for i in range(1, queries) %}if i == {{ i }}u { sum = sum{{ i }}; } {% endfor %}
        by_slice[thread] = sum;
        workgroupBarrier();
        if thread < QUADS { finish(i, row + i / TILE_HEADS, first_head + i % TILE_HEADS, thread); }
        workgroupBarrier();
    }
}

fn finish(query: u32, row: u32, head: u32, quad: u32) {
    var sum = vec4f();
    for (var slice = 0u; slice < SLICES; slice++) { sum += by_slice[slice * QUADS + quad]; }
    var mass = 0.0;
    for (var part = 0u; part < PARTS; part++) { mass += by_part[query][part]; }
    put(row, head, quad, sum / mass);
}
{% include "spans.wgsl" %}
