{# A causal convolution, with a thread for each element. A slot is `[KEPT, WIDTH]`, oldest row first. #}
{% from "macros.wgsl" import at, functions %}
{{ functions() }}
const WIDTH = {{ x.width }}u;
const KEPT = {{ taps - 1 }}u;

// The gated input `back` rows before `row`.
fn input(row: u32, back: u32, col: u32) -> f32 {
    let within = row - field(row, SEQUENCE_START);
    if back <= within {
        return {{ at(x, "row - back", "col") }}{% if gate_in is defined %} * {{ at(gate_in, "row - back", "col") }}{% endif %};
    }
    let slot = field(row, READ_SLOT);
    if slot == NONE { return 0.0; }
    return slots[(slot * KEPT + KEPT + within - back) * WIDTH + col];
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    let col = id.x;
    let row = id.y;
    if col >= WIDTH { return; }
    let last = row + 1u == field(row, SEQUENCE_END);
    var sum = {% if biased %}bias[col]{% else %}0.0{% endif %};
    for (var tap = 0u; tap <= KEPT; tap++) {
        let value = input(row, KEPT - tap, col);
        sum += factors[col * (KEPT + 1u) + tap] * value;
        if last && tap > 0u { slots[(field(row, WRITE_SLOT) * KEPT + tap - 1u) * WIDTH + col] = value; }
    }
    let a = sum;
    {{ at(out, "row", "col") }} = {{ formula }}{% if gate_out is defined %} * {{ at(gate_out, "row", "col") }}{% endif %};
}
