{# One element of an operand: some columns of a matrix of activations. #}
{% macro at(operand, row, col) -%}
{{ operand.name }}[({{ row }}) * {{ operand.stride }}u + {{ operand.start }}u + {{ col }}]
{%- endmacro %}

{# Defines `x_quad`: four adjacent columns of the operand `x`, or zeros past its width. #}
{% macro quads(x) %}
fn x_quad(row: u32, quad: u32) -> vec4f {
    {% if x.aligned %}
    let values = x[row * {{ x.stride // 4 }}u + {{ x.start // 4 }}u + min(quad, {{ x.width // 4 - 1 }}u)];
    return select(vec4f(), values, quad < {{ x.width // 4 }}u);
    {% else %}
    let cols = quad * 4u + vec4u(0, 1, 2, 3);
    let safe = min(cols, vec4u({{ x.width - 1 }}u));
    let values = vec4f({% for c in "xyzw" %}{{ at(x, "row", "safe." ~ c) }}, {% endfor %});
    return select(vec4f(), values, cols == safe);
    {% endif %}
}
{% endmacro %}

{# Defines `token_id`, for a word that is an id or, with its top bit set, the number of a cell. #}
{% macro tokens() %}
fn token_id(word: u32) -> u32 {
    if word >> 31u == 0u { return word; }
    return cells[word & 0x7fffffffu];
}
{% endmacro %}

{# The arguments of `exp` and `tanh` are bounded, since some drivers give NaN where they would overflow. #}
{% macro functions() %}
fn silu(x: f32) -> f32 {
    return x / (1.0 + exp(min(-x, 80.0)));
}

fn gelu_tanh(x: f32) -> f32 {
    let near = clamp(x, -10.0, 10.0);
    return x / (1.0 + exp(min(-1.5957691 * (near + 0.044715 * near * near * near), 80.0)));
}

fn soft_cap(x: f32, cap: f32) -> f32 {
    return cap * tanh(clamp(x / cap, -15.0, 15.0));
}
{% endmacro %}
