{# A group of activations, and its product with a group of weights. If `integer`, the activations are rounded to int8,
   with a scale for each half of the group. #}
{% if integer %}
struct Activations { quants: array<vec4u, 2>, scales: vec2f, sums: vec2f }
struct Half { quants: vec4u, scale: f32, sum: f32 }

fn rounded(x0: vec4f, x1: vec4f, x2: vec4f, x3: vec4f) -> Half {
    let peaks = max(max(abs(x0), abs(x1)), max(abs(x2), abs(x3)));
    let peak = max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), 1e-30);
    let quants = vec4u({% for j in range(4) %}pack4x8snorm(x{{ j }} * (1.0 / peak)), {% endfor %});
    let sum = 0{% for j in range(4) %} + dot4I8Packed(quants[{{ j }}], 0x01010101u){% endfor %};
    // Rounding would hide a value that is not finite. It must reach the logits, so it goes into the scale.
    let total = dot(x0 + x1 + x2 + x3, vec4f(1.0));
    let scale = select(peak / 127.0, total, (bitcast<u32>(total) & 0x7f800000u) == 0x7f800000u);
    return Half(quants, scale, scale * f32(sum));
}
{% else %}
struct Activations { quads: array<vec4f, 8>, sums: vec2f }
{% endif %}

{% for layout in layouts | default([]) %}
{% set T = layout.dtype %}
fn dot_{{ T }}(bits: Bits_{{ T }}, x: Activations) -> f32 {
    {% if layout.quantized %}
    var halves = {% if integer %}vec2i(){% else %}vec2f(){% endif %};
    {% for j in range(8) %}
    {% if integer %}
    halves[{{ j // 4 }}] += dot4I8Packed(quants_{{ T }}(bits, {{ j }}u), x.quants[{{ j // 4 }}][{{ j % 4 }}]);
    {% else %}
    halves[{{ j // 4 }}] += dot(floats(quants_{{ T }}(bits, {{ j }}u)), x.quads[{{ j }}]);
    {% endif %}
    {% endfor %}
    return dot(scales_{{ T }}(bits), vec4f({% if integer %}vec2f(halves) * x.scales{% else %}halves{% endif %}, -x.sums));
    {% else %}
    return 0.0{% for j in range(8) %} + dot(weights_{{ T }}(bits, {{ j }}u), x.quads[{{ j }}]){% endfor %};
    {% endif %}
}
{% endfor %}
