{# Preparing heads for attention, and the cache that holds them.

   A head is QUADS quads, padded with zeros. Values are `[page, kv_head, token, quad]`. Keys are
   `[page, kv_head, quad, token]`, because threads that compute scores take adjacent tokens. #}
{% from "macros.wgsl" import at %}
const HEAD_DIM = {{ head_dim }}u;
const QUADS = {{ quads }}u;
const KV_HEADS = {{ kv_heads }}u;

{% if half %}
fn pack(values: vec4f) -> vec2u {
    let finite = (bitcast<vec4u>(values) & vec4u(0x7f800000u)) != vec4u(0x7f800000u);
    let bounded = select(values, clamp(values, vec4f(-65504.0), vec4f(65504.0)), finite);
    return vec2u(pack2x16float(bounded.xy), pack2x16float(bounded.zw));
}
fn unpack(bits: vec2u) -> vec4f { return vec4f(unpack2x16float(bits.x), unpack2x16float(bits.y)); }
{% else %}
fn pack(values: vec4f) -> vec4f { return values; }
fn unpack(values: vec4f) -> vec4f { return values; }
{% endif %}

fn head_in_page(page: u32, kv_head: u32) -> u32 {
    return (page * KV_HEADS + kv_head) * (PAGE * QUADS);
}

{# Defines `q_quad` or `k_quad`: a quad of a head, normed and rotated. #}
{% for x, norm, factors_at in [(q, q_norm, 0), (k, k_norm, head_dim)] %}
fn {{ x.name }}_element(row: u32, head: u32, i: u32) -> f32 {
    return {{ at(x, "row", "head * HEAD_DIM + i") }}{% if norm %} * factors[{{ factors_at }}u + i]{% endif %};
}

fn {{ x.name }}_quad(row: u32, head: u32, quad: u32) -> vec4f {
    var rotated: vec4f;
    {% for c in range(4) %}
    {
        let i = min(quad * 4u + {{ c }}u, HEAD_DIM - 1u);
        {% if adjacent %}
        let pair = i / 2u;
        let partner = i ^ 1u;
        {% else %}
        let pair = i % (HEAD_DIM / 2u);
        let partner = (i + HEAD_DIM / 2u) % HEAD_DIM;
        {% endif %}
        let turn = bitcast<vec2f>(vec2u(field(row, {{ turns_at }}u + pair * 2u), field(row, {{ turns_at + 1 }}u + pair * 2u)));
        let both = vec2f({{ x.name }}_element(row, head, i), {{ x.name }}_element(row, head, partner));
        let value = both.x * turn.x + both.y * select(turn.y, -turn.y, i < partner);
        rotated[{{ c }}] = select(0.0, value, quad * 4u + {{ c }}u < HEAD_DIM);
    }
    {% endfor %}
    {% if norm %}
    var squares = 0.0;
    for (var i = 0u; i < HEAD_DIM; i++) {
        let value = {{ at(x, "row", "head * HEAD_DIM + i") }};
        squares += value * value;
    }
    rotated *= inverseSqrt(squares / f32(HEAD_DIM) + {{ norm.eps }});
    {% endif %}
    return rotated;
}
{% endfor %}

// Puts a quad of a row's key and value into the cache.
fn store(row: u32, kv_head: u32, quad: u32) {
    let head = head_in_page(field(row, {{ table_at + 1 }}u), kv_head);
    let token = field(row, INDEX) % PAGE;
    let cols = kv_head * HEAD_DIM + min(quad * 4u + vec4u(0, 1, 2, 3), vec4u(HEAD_DIM - 1u));
    let value = vec4f({% for c in "xyzw" %}{{ at(v, "row", "cols." ~ c) }}, {% endfor %});
    keys[head + quad * PAGE + token] = pack(k_quad(row, kv_head, quad));
    values[head + token * QUADS + quad] = pack(value);
}
