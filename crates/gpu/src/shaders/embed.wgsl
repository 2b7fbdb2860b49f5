{# Copies each row's token, or position, out of a table. A thread unpacks one group. A table in several parts takes a dispatch for each. #}
{% from "macros.wgsl" import at, tokens %}
{% include "formats.wgsl" %}
{{ tokens() }}

fn put(row: u32, col: u32, values: vec4f) {
    for (var i = 0u; i < 4u && col + i < {{ out.width }}u; i++) {
        {{ at(out, "row", "col + i") }} = values[i] * {{ scale }};
    }
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= {{ groups }}u { return; }
    let token = min({% if by_position %}field(id.y, POSITION){% else %}token_id(field(id.y, TOKEN)){% endif %}, {{ vocab - 1 }}u);
    {% for run in runs %}
    if token - {{ run.first }}u < {{ run.rows }}u {
        let bits = fetch_{{ run.layout.dtype }}({{ run.at }}u + (token - {{ run.first }}u) * {{ run.layout.row_quads }}u, id.x);
        {% for j in range(8) %}
        put(id.y, id.x * 32u + {{ j * 4 }}u, weights_{{ run.layout.dtype }}(bits, {{ j }}u));
        {% endfor %}
    }
    {% endfor %}
}
