{# Attention for a step in which each sequence has one row. It is bound by latency, so it has few barriers, and asks
   for the cache before anything else.

   A workgroup has `tile_heads` query heads that share a cache head, and walks the cached keys in rounds. PARTS threads
   share the score of a key. Then each of SLICES rows of threads runs an online softmax (Dao et al., 2022) of its own over
   some of the round's keys. The row's own key never makes the trip through the cache: it joins when the slices merge.
   With `splits`, the workgroups along z share out the rounds, and leave their sums for `combine.wgsl`.

   With `indices` it takes any step, and serves the rows whose index is in that range. A key must then get its bits from
   this very code however its sequence is cut. So a dispatch with one row too many comes first, and only stores the keys
   of the sequences that have several rows. #}
{% from "macros.wgsl" import at %}
{% include "heads.wgsl" %}
{% set round = [threads, 128] | min %}
{% set parts = [threads // round, quads] | min %}
{% set slices = [threads // quads, round] | min %}
{% set key_loads = (quads + parts - 1) // parts %}
{% set value_loads = (round + slices - 1) // slices %}
const THREADS = {{ threads }}u;
const HEADS = {{ tile_heads }}u;
const ROUND = {{ round }}u; // keys
const PARTS = {{ parts }}u;
const SLICES = {{ slices }}u;
const SPLITS = {{ splits or 1 }}u;

var<workgroup> fresh: array<array<vec4f, QUADS>, HEADS + 2u>; // the queries, the row's own key, and its value
var<workgroup> dots: array<array<array<f32, ROUND>, PARTS>, HEADS>;
var<workgroup> slice_sums: array<array<vec4f, THREADS>, HEADS>;
var<workgroup> slice_weights: array<array<vec2f, SLICES>, HEADS>; // the highest score, and the weights relative to it

{% macro fetch(first) %}
        let key = clamp({{ first }} + thread % ROUND, oldest, newest);
        let keys_at = cached_head(table, key, kv_head);
        {% for u in range(value_loads) %}
        let key{{ u }} = clamp({{ first }} + {{ u * slices }}u + slice, oldest, newest);
        let head{{ u }} = cached_head(table, key{{ u }}, kv_head);
        {% endfor %}
        {% for u in range(key_loads) %}
        next_keys[{{ u }}] = get_keys(keys_at, key % PAGE, min({{ u * parts }}u + part, QUADS - 1u));
        {% endfor %}
        {% for u in range(value_loads) %}
        next_values[{{ u }}] = get_values(head{{ u }}, key{{ u }} % PAGE, quad);
        {% endfor %}
{% endmacro %}

@compute @workgroup_size(THREADS)
fn main({% if indices %}@builtin(num_workgroups) grid: vec3u, {% endif %}@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = group.y;
    {% if indices %}if row == step.rows { return; }{% endif %}
    let first_head = group.x * HEADS;
    let kv_head = first_head / GROUP;
    let index = field(row, INDEX);
    {% if indices %}
    let only_stores = grid.y > step.rows;
    let stores = only_stores != (field(row, SEQUENCE_END) - field(row, SEQUENCE_START) == 1u);
    let idle = only_stores & (!stores | (first_head % GROUP != 0u));
    if idle | (index < {{ indices[0] }}u) | (index >= {{ indices[1] }}u) { return; }
    {% endif %}
    let table = field(row, {{ table_at }}u);
    let oldest = first_visible(index);
    let newest = max(index, oldest + 1u) - 1u;
    let aligned = oldest / PAGE * PAGE;
    let share = ((newest - aligned) / ROUND / SPLITS + 1u) * ROUND;
    let start = aligned + group.z * share;
    let end = select(min(start + share, index), 0u, index == oldest);

    let part = thread / ROUND;
    let quad = thread % QUADS;
    let slice = thread / QUADS;
    var next_keys: array<Cached, {{ key_loads }}>;
    var next_values: array<Cached, {{ value_loads }}>;
    { {{ fetch("start") }} }

    // The key and the value go to the last threads, so that they are prepared while the queries are.
    for (var i = thread; i < HEADS * QUADS; i += THREADS) {
        fresh[i / QUADS][i % QUADS] = q_quad(row, first_head + i / QUADS, i % QUADS) * {{ scale }};
    }
    if THREADS - 1u - thread < QUADS {
        let own = THREADS - 1u - thread;
        let entry = new_entry(row, kv_head, own);
        fresh[HEADS][own] = unpack(entry.key);
        fresh[HEADS + 1u][own] = unpack(entry.value);
        if {% if indices %}stores && {% endif %}first_head % GROUP == 0u && group.z == 0u { store(row, kv_head, own, entry); }
    }
    {% if indices %}if only_stores { return; }{% endif %}
    workgroupBarrier();

    {% for h in range(tile_heads) %}var sum{{ h }} = vec4f(); var weights{{ h }} = vec2f(MASKED, 0.0); {% endfor %}
    for (var first = start; first < end; first += ROUND) {
        if part < PARTS {
            {% for h in range(tile_heads) %}var dot{{ h }} = 0.0; {% endfor %}
            {% for u in range(key_loads) %}
            {% if (u + 1) * parts > quads %}if {{ u * parts }}u + part < QUADS {% endif %}{
                let key = unpack(next_keys[{{ u }}]);
                {% for h in range(tile_heads) %}
                dot{{ h }} = add_dot(dot{{ h }}, key, fresh[{{ h }}][{{ u * parts }}u + part]);
                {% endfor %}
            }
            {% endfor %}
            {% for h in range(tile_heads) %}dots[{{ h }}][part][thread % ROUND] = dot{{ h }}; {% endfor %}
        }
        let round_values = next_values;
        if first + ROUND < end { {{ fetch("first + ROUND") }} }
        workgroupBarrier();

        {% for h in range(tile_heads) %}
        {
            var peak = weights{{ h }}.x;
            {% for u in range(value_loads) %}
            let at{{ u }} = {{ u * slices }}u + slice;
            {# `&&` would be a branch, and SwiftShader's compile time doubles with each one in a loop. #}
            let seen{{ u }} = (at{{ u }} < ROUND) & (first + at{{ u }} - oldest <= newest - oldest);
            let score{{ u }} = capped(0.0{% for p in range(parts) %} + dots[{{ h }}][{{ p }}][at{{ u }} % ROUND]{% endfor %});
            peak = max(peak, select(MASKED, score{{ u }}, seen{{ u }}));
            {% endfor %}
            let fade = weight(weights{{ h }}.x, peak);
            sum{{ h }} *= fade;
            weights{{ h }} = vec2f(peak, weights{{ h }}.y * fade);
            {% for u in range(value_loads) %}
            let weight{{ u }} = select(0.0, weight(score{{ u }}, peak), seen{{ u }});
            sum{{ h }} += weight{{ u }} * unpack(round_values[{{ u }}]);
            weights{{ h }}.y += weight{{ u }};
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
    }

    {% for h in range(tile_heads) %}
    slice_sums[{{ h }}][thread] = sum{{ h }};
    if quad == 0u && slice < SLICES { slice_weights[{{ h }}][slice] = weights{{ h }}; }
    {% endfor %}
    workgroupBarrier();
    for (var i = thread; i < HEADS * QUADS; i += THREADS) {
        merge(row, first_head, i / QUADS, i % QUADS, group.z);
    }
}

fn merge(row: u32, first_head: u32, h: u32, quad: u32, split: u32) {
    var products = vec4f();
    for (var j = 0u; j < QUADS; j++) { products += fresh[h][j] * fresh[HEADS][j]; }
    let own_score = select(MASKED, capped(dot(products, vec4f(1.0))), split == 0u);
    let sunk = select(vec2f(MASKED, 0.0), sink(first_head + h), split == 0u);
    var peak = max(own_score, sunk.x);
    for (var slice = 0u; slice < SLICES; slice++) { peak = max(peak, slice_weights[h][slice].x); }
    var mass = select(0.0, weight(own_score, peak), split == 0u);
    var sum = mass * fresh[HEADS + 1u][quad];
    mass += sunk.y * weight(sunk.x, peak);
    for (var slice = 0u; slice < SLICES; slice++) {
        let fade = weight(slice_weights[h][slice].x, peak);
        mass += fade * slice_weights[h][slice].y;
        sum += fade * slice_sums[h][slice * QUADS + quad];
    }
    {% if splits %}
    let at = ((row * {{ heads }}u + first_head + h) * SPLITS + split) * (QUADS + 1u);
    partial[at + quad] = sum;
    if quad == 0u { partial[at + QUADS] = vec4f(peak, mass, 0.0, 0.0); }
    {% else %}
    put(row, first_head + h, quad, sum / mass);
    {% endif %}
}
