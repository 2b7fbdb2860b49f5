{# Adds up the results of a row's experts, with a thread for each element. #}
{% from "macros.wgsl" import at %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= {{ out.width }}u { return; }
    var sum = 0.0;
    for (var pick = 0u; pick < {{ weights.width }}u; pick++) {
        sum += {{ at(weights, "id.y", "pick") }} * {{ at(x, "id.y", "pick * " ~ out.width ~ "u + id.x") }};
    }
    {{ at(out, "id.y", "id.x") }} = sum{% if add is defined %} + {{ at(add, "id.y", "id.x") }}{% endif %};
}
