{# `formula`, in terms of `a` and perhaps `b`, with a thread for each element. #}
{% from "macros.wgsl" import at, functions %}
{{ functions() }}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= {{ out.width }}u { return; }
    let row = {% if gathers %}step.output[id.y].row{% else %}id.y{% endif %};
    let a = {{ at(first, "row", "id.x" if first.width > 1 else "0u") }};
    {% if second is defined %}let b = {{ at(second, "row", "id.x") }};{% endif %}
    {{ at(out, "id.y", "id.x") }} = {{ formula }};
}
