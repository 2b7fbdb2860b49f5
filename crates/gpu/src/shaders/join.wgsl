{# Each head of `a`, followed by that head of `b`, with a thread for each element. #}
{% from "macros.wgsl" import at %}
const A = {{ a.width // heads }}u;
const B = {{ b.width // heads }}u;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= {{ out.width }}u { return; }
    let head = id.x / (A + B);
    let i = id.x % (A + B);
    if i < A {
        {{ at(out, "id.y", "id.x") }} = {{ at(a, "id.y", "head * A + i") }};
    } else {
        {{ at(out, "id.y", "id.x") }} = {{ at(b, "id.y", "head * B + i - A") }};
    }
}
