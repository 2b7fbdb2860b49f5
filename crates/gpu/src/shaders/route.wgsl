{# Picks a row's experts, with a workgroup for each row. Nothing is sorted: each expert counts those that beat it.

   Merits are compared as integers, so that the ranks are a permutation even among NaN, and every pick is an expert. #}
{% from "macros.wgsl" import at, functions %}
{{ functions() }}
const THREADS = 128u;
const EXPERTS = {{ logits.width }}u;
const PICKS = {{ picks }}u;

var<workgroup> scores: array<f32, EXPERTS>;
var<workgroup> merits: array<u32, EXPERTS>;
var<workgroup> picked: array<u32, PICKS>;

// Bits in the order of the numbers. None is zero, which is left for an expert that may not be picked.
fn ordered(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return clamp(bits ^ select(0x80000000u, 0xffffffffu, bits >> 31u == 1u), 1u, 0xfffffffeu);
}

fn merit(expert: u32) -> f32 {
    return scores[expert]{% if biased %} + bias[expert]{% endif %};
}

{% macro rank(list, own, first, end) %}
    var rank = 0u;
    for (var other = {{ first }}; other < {{ end }}; other++) {
        rank += u32({{ list }}[other] >= {{ list }}[{{ own }}] + u32(other >= {{ own }}));
    }
{% endmacro %}

{% if groups %}
const GROUPS = {{ groups.count }}u;
const MEMBERS = EXPERTS / GROUPS;
var<workgroup> leaders: array<array<f32, {{ groups.ranked_by }}>, GROUPS>;
var<workgroup> group_merits: array<u32, GROUPS>;

fn keep_best_groups(thread: u32) {
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let first = expert / MEMBERS * MEMBERS;
        {{ rank("merits", "expert", "first", "first + MEMBERS") }}
        if rank < {{ groups.ranked_by }}u { leaders[expert / MEMBERS][rank] = merit(expert); }
    }
    workgroupBarrier();
    for (var group = thread; group < GROUPS; group += THREADS) {
        group_merits[group] = ordered(0.0{% for i in range(groups.ranked_by) %} + leaders[group][{{ i }}]{% endfor %});
    }
    workgroupBarrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        {{ rank("group_merits", "expert / MEMBERS", "0u", "GROUPS") }}
        if rank >= {{ groups.kept }}u { merits[expert] = 0u; }
    }
    workgroupBarrier();
}
{% endif %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = group.y;
    {% if softmax %}
    for (var expert = thread; expert < EXPERTS; expert += THREADS) { scores[expert] = {{ at(logits, "row", "expert") }}; }
    workgroupBarrier();
    var peak = scores[0];
    for (var expert = 1u; expert < EXPERTS; expert++) { peak = max(peak, scores[expert]); }
    var mass = 0.0;
    for (var expert = 0u; expert < EXPERTS; expert++) { mass += decay(scores[expert] - peak); }
    workgroupBarrier();
    {% endif %}
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        scores[expert] = {% if softmax %}decay(scores[expert] - peak) / mass{% else %}sigmoid({{ at(logits, "row", "expert") }}){% endif %};
        merits[expert] = ordered(merit(expert));
    }
    workgroupBarrier();
    {% if groups %}keep_best_groups(thread);{% endif %}

    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        {{ rank("merits", "expert", "0u", "EXPERTS") }}
        if rank < PICKS { picked[rank] = expert; }
    }
    workgroupBarrier();
    for (var pick = thread; pick < PICKS; pick += THREADS) {
        var total = {% if normalized %}1e-20{% else %}1.0{% endif %};
        {% if normalized %}for (var other = 0u; other < PICKS; other++) { total += scores[picked[other]]; }{% endif %}
        {{ at(out, "row", "pick") }} = f32(picked[pick]);
        {{ at(out, "row", "PICKS + pick") }} = scores[picked[pick]] / total * {{ scale }};
    }
}
