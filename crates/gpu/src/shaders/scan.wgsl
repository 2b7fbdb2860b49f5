{# The selective scan. A thread keeps one column's state in registers while it walks its sequence.
   A slot is `[SIZE, WIDTH]`. `factors` has the rates, `[WIDTH, SIZE]`, and then the skips. #}
{% from "macros.wgsl" import at, functions %}
{{ functions() }}
const WIDTH = {{ x.width }}u;
const SIZE = {{ b.width }}u;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    let col = id.x;
    if col >= WIDTH { return; }
    let first = field(id.y, FIRST_ROW);
    let slot = field(first, READ_SLOT);
    let before = select(slot, 0u, slot == NONE) * SIZE * WIDTH + col;
    {% for i in range(b.width) %}
    var state{{ i }} = select(slots[before + {{ i }}u * WIDTH], 0.0, slot == NONE);
    let rate{{ i }} = factors[col * SIZE + {{ i }}u];
    {% endfor %}
    let skip = factors[WIDTH * SIZE + col];

    for (var row = first; row < field(first, SEQUENCE_END); row++) {
        let input = {{ at(x, "row", "col") }};
        let elapsed = softplus({{ at(interval, "row", "col") }});
        var sum = skip * input;
        {% for i in range(b.width) %}
        state{{ i }} = state{{ i }} * decay(elapsed * rate{{ i }}) + elapsed * input * {{ at(b, "row", i ~ "u") }};
        sum += state{{ i }} * {{ at(c, "row", i ~ "u") }};
        {% endfor %}
        {{ at(out, "row", "col") }} = sum;
    }

    let after = field(first, WRITE_SLOT) * SIZE * WIDTH + col;
    {% for i in range(b.width) %}
    slots[after + {{ i }}u * WIDTH] = state{{ i }};
    {% endfor %}
}
