{# What every product does with its sums. `n` counts the rows of the whole weight, where gate and up rows alternate. #}
{% from "macros.wgsl" import at, functions %}
{{ functions() }}

fn biased(n: u32, sum: f32) -> f32 {
    return sum{% if biased %} + bias[n]{% endif %};
}

fn addend(row: u32, n: u32) -> f32 {
    return {% if add is defined %}{{ at(add, "row", "n") }}{% else %}0.0{% endif %};
}

{% if gate %}
fn finish(row: u32, n: u32, gate: f32, up: f32) {
    {{ at(out, "row", "n / 2u") }} = {{ gate }}(biased(n, gate)) * biased(n + 1u, up);
}
{% else %}
fn finish(row: u32, n: u32, sum: f32) {
    {{ at(out, "row", "n") }} = biased(n, sum);
}
{% endif %}

{# A workgroup takes one block of weight rows, all of one type, to the kernel's `block_N` for that run of rows. #}
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    {% set before = namespace(blocks=0) %}
    {% for run in runs %}
    {% set end = before.blocks + (run.rows + block_rows - 1) // block_rows %}
    {% if not loop.last %}if group.x < {{ end }}u {% endif %}{
        block_{{ loop.index0 }}((group.x - {{ before.blocks }}u) * {{ block_rows }}u, group.y, thread);
    }{% if not loop.last %} else{% endif %}
    {% set before.blocks = end %}
    {% endfor %}
}
