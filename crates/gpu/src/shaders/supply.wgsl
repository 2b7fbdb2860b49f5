{# Puts values of a row's own vector, if it has one, in the place of `x`, or adds them. A thread has one element. #}
{% from "macros.wgsl" import at %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= {{ out.width }}u { return; }
    var value = {{ at(x, "id.y", "id.x") }};
    let vector = field(id.y, VECTOR);
    if vector != NONE {
        value {% if adds %}+{% endif %}= bitcast<f32>(step.words[vector + {{ start }}u + id.x]);
    }
    {{ at(out, "id.y", "id.x") }} = value;
}
