{# Where a row of an operand starts, in `unit`s of floats. An operand is some columns of a matrix of activations. #}
{% macro start(operand, row, unit=1) -%}
{% if operand.pieces > 1 -%}
({{ row }}) / {{ operand.pieces }}u * {{ operand.stride // unit }}u + ({{ row }}) % {{ operand.pieces }}u * {{ operand.apart // unit }}u
{%- else -%}
({{ row }}) * {{ operand.stride // unit }}u
{%- endif %} + {{ operand.start // unit }}u
{%- endmacro %}

{# One element of an operand. #}
{% macro at(operand, row, col) -%}
{{ operand.name }}[{{ start(operand, row) }} + {{ col }}]
{%- endmacro %}

{# Defines `x_quad`: four adjacent columns of the operand `x`, or zeros past its width. #}
{% macro quads(x) %}
fn x_quad(row: u32, quad: u32) -> vec4f {
    {% if x.aligned %}
    let values = x[{{ start(x, "row", 4) }} + min(quad, {{ x.width // 4 - 1 }}u)];
    return select(vec4f(), values, quad < {{ x.width // 4 }}u);
    {% else %}
    let cols = quad * 4u + vec4u(0, 1, 2, 3);
    let safe = min(cols, vec4u({{ x.width - 1 }}u));
    let values = vec4f({% for c in "xyzw" %}{{ at(x, "row", "safe." ~ c) }}, {% endfor %});
    return select(vec4f(), values, cols == safe);
    {% endif %}
}
{% endmacro %}

{# Gives each of `lanes` adjacent threads the sum of their values of a variable. More than one need subgroups. #}
{% macro add_lanes(name, lanes) -%}
{% for apart in [1, 2, 4, 8, 16] if apart < lanes %}{{ name }} += subgroupShuffleXor({{ name }}, {{ apart }}u); {% endfor %}
{%- endmacro %}

{# Defines `matrix_of`: which matrix of a bank a pick takes, with the picks of all rows counted together. #}
{% macro matrix_of(picks, routes) %}
fn matrix_of(pick: u32) -> u32 {
    return {% if routes %}u32({{ at(routes, "pick / " ~ picks ~ "u", "pick % " ~ picks ~ "u") }}){% else %}pick % {{ picks }}u{% endif %};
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
fn add_dot(sum: f32, a: vec4f, b: vec4f) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

// Where `1 + e` would round, a series keeps the small result exact.
fn softplus(x: f32) -> f32 {
    let e = exp(-min(abs(x), 80.0));
    return max(x, 0.0) + select(log(1.0 + e), e * (1.0 - e * (0.5 - e * (1.0 / 3.0 - e * 0.25))), e < 0.03);
}

fn decay(exponent: f32) -> f32 {
    return exp(max(exponent, -80.0));
}

fn clamped_silu(x: f32, slope: f32, limit: f32) -> f32 {
    let bounded = select(x, limit, x > limit);
    return bounded * sigmoid(slope * bounded);
}

// With the normal distribution's tail to within 7.5e-8 (Abramowitz and Stegun, 26.2.17).
fn gelu(x: f32) -> f32 {
    let size = min(abs(x), 12.0);
    let t = 1.0 / (1.0 + 0.2316419 * size);
    let series = t * (0.1274148 + t * (-0.14224837 + t * (0.7107069 + t * (-0.726576 + t * 0.5307027))));
    return select(x, 0.0, x < 0.0) - size * series * exp(-0.5 * size * size);
}

fn gelu_tanh(x: f32) -> f32 {
    let near = clamp(x, -10.0, 10.0);
    return x / (1.0 + exp(min(-1.5957691 * (near + 0.044715 * near * near * near), 80.0)));
}

// The clamp would turn NaN into a number.
fn soft_cap(x: f32, cap: f32) -> f32 {
    return select(cap * tanh(clamp(x / cap, -15.0, 15.0)), x, (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u);
}
{% endmacro %}

{# The keys that `rows` rows of a prefill see from `row` on, and where they are. #}
{% macro visible_keys(table_at) %}
    let kv_head = first_head / GROUP;
    let table = field(row, {{ table_at }}u);
    let index = field(row, INDEX);
    let oldest = first_visible(index);
    let last_own = index + rows - 1u;
    let newest = last_visible(last_own, index + field(row, SEQUENCE_END) - row - 1u);
{% endmacro %}
