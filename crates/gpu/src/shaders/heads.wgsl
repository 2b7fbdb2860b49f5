{# What the attention kernels share: preparing heads, and the cache that holds them.

   A head is QUADS quads, padded with zeros. Values are `[page, kv_head, token, quad]`. Keys are
   `[page, kv_head, quad, token]`, because threads that compute scores take adjacent tokens.
   If they are int8, each head is followed by its scales, `[block, token]`, where a block is 8 quads.
   A page holds anything outside the visible range, so kernels clamp an index into that range and then mask its score. #}
{% from "macros.wgsl" import add_lanes, at, functions %}
{{ functions() }}
const HEAD_DIM = {{ head_dim }}u;
const QUADS = {{ quads }}u;
const KV_HEADS = {{ kv_heads }}u;
const GROUP = {{ heads // kv_heads }}u;
const MASKED = -1e30;

{% if cache == "q8_0" %}
const HEAD_LEN = PAGE * (QUADS + (QUADS + 7u) / 8u);
alias Cached = vec2u; // four int8, and what 127 stands for
fn pack(values: vec4f, peak: u32) -> Cached { return vec2u(pack4x8snorm(values / max(bitcast<f32>(peak), 1e-30)), peak); }
fn unpack(bits: Cached) -> vec4f { return unpack4x8snorm(bits.x) * bitcast<f32>(bits.y); }
{% elif cache == "f16" %}
const HEAD_LEN = PAGE * QUADS;
alias Cached = vec2u;
// What f16 cannot hold becomes NaN, which reaches the logits.
fn pack(values: vec4f) -> Cached {
    let beyond = (bitcast<vec4u>(values) & vec4u(0x7fffffffu)) > vec4u(0x477fe000u);
    let held = select(values, vec4f(), beyond);
    let nan = select(vec4u(), vec4u(0x7e00u, 0x7e000000u, 0x7e00u, 0x7e000000u), beyond);
    return vec2u(pack2x16float(held.xy), pack2x16float(held.zw)) | nan.xz | nan.yw;
}
fn unpack(bits: Cached) -> vec4f { return vec4f(unpack2x16float(bits.x), unpack2x16float(bits.y)); }
{% else %}
const HEAD_LEN = PAGE * QUADS;
alias Cached = vec4f;
fn pack(values: vec4f) -> Cached { return values; }
fn unpack(values: Cached) -> vec4f { return values; }
{% endif %}

{# Defines `get_keys`, `set_keys`, and the same for values: a quad of a token, in the head that starts at `head`. #}
{% for list, place in [("keys", "head + quad * PAGE + token"), ("values", "head + token * QUADS + quad")] %}
{% set scale = list ~ "[head + (QUADS + quad / 8u) * PAGE + token]" %}
fn get_{{ list }}(head: u32, token: u32, quad: u32) -> Cached {
    return {% if cache == "q8_0" %}vec2u({{ list }}[{{ place }}], {{ scale }}){% else %}{{ list }}[{{ place }}]{% endif %};
}
fn set_{{ list }}(head: u32, token: u32, quad: u32, bits: Cached) {
    {{ list }}[{{ place }}] = bits{% if cache == "q8_0" %}.x{% endif %};
    {% if cache == "q8_0" %}if quad % 8u == 0u { {{ scale }} = bits.y; }{% endif %}
}
{% endfor %}

fn first_visible(index: u32) -> u32 {
    return {% if window %}max(index + 1u, {{ window }}u) - {{ window }}u{% else %}0u{% endif %};
}

// `last` is the last index of the sequence that the step has.
fn last_visible(index: u32, last: u32) -> u32 {
    return {% if not both_ways %}index{% elif window %}min(index + {{ window - 1 }}u, last){% else %}last{% endif %};
}

fn head_in_page(page: u32, kv_head: u32) -> u32 {
    return (page * KV_HEADS + kv_head) * HEAD_LEN;
}

fn cached_head(table: u32, key: u32, kv_head: u32) -> u32 {
    return head_in_page(step.words[table + key / PAGE], kv_head);
}

fn capped(score: f32) -> f32 {
    return {% if cap %}soft_cap(score, {{ cap }}){% else %}score{% endif %};
}

// The score of a head's sink, and its weight relative to that.
fn sink(head: u32) -> vec2f {
    return {% if sinks_at is none %}vec2f(MASKED, 0.0){% else %}vec2f(factors[{{ sinks_at }}u + head], 1.0){% endif %};
}

fn weight(score: f32, peak: f32) -> f32 {
    let gap = score - peak;
    return exp(select(gap, -100.0, gap < -100.0));
}

// The elements of a quad. Those past the end of the head repeat its last.
fn elements(quad: u32) -> vec4u {
    return min(quad * 4u + vec4u(0, 1, 2, 3), vec4u(HEAD_DIM - 1u));
}

fn padded(quad: u32, values: vec4f) -> vec4f {
    return select(vec4f(), values, elements(quad) == quad * 4u + vec4u(0, 1, 2, 3));
}

{% macro four(x, indices) -%}
vec4f({% for c in "xyzw" %}{{ at(x, "row", "head * HEAD_DIM + " ~ indices ~ "." ~ c) }}, {% endfor %})
{%- endmacro %}

{# Defines `q_quad` and `k_quad`: a quad of a head, normed and rotated. They are `_turned` times `_scale`, whose sum of
   squares `lanes` adjacent threads share. So those must call it together, each for its own quad of one head. #}
{% for x, norm, factors_at in [(q, q_norm, 0), (k, k_norm, head_dim)] %}
fn {{ x.name }}_quad(row: u32, head: u32, quad: u32) -> vec4f {
    return {{ x.name }}_turned(row, head, quad) * {{ x.name }}_scale(row, head, quad);
}

fn {{ x.name }}_scale(row: u32, head: u32, quad: u32) -> f32 {
    {% if norm %}
    var squares = 0.0;
    for (var first = 0u; first < QUADS; first += {{ lanes }}u) {
        let other = first + quad % {{ lanes }}u;
        let indices = elements(other);
        let values = padded(other, {{ four(x, "indices") }});
        squares += dot(values, values);
    }
    {{ add_lanes("squares", lanes) }}
    return inverseSqrt(squares / f32(HEAD_DIM) + {{ norm.eps }});
    {% else %}
    return 1.0;
    {% endif %}
}

fn {{ x.name }}_turned(row: u32, head: u32, quad: u32) -> vec4f {
    let own = elements(quad);
    {% if rotated %}
    let turning = min(own, vec4u({{ rotated - 1 }}u));
    {% if adjacent %}
    let pair = turning / 2u;
    let partner = turning ^ vec4u(1u);
    {% else %}
    let pair = turning % {{ rotated // 2 }}u;
    let partner = (turning + {{ rotated // 2 }}u) % {{ rotated }}u;
    {% endif %}
    {% for name in ["cosines", "sines"] %}
    {% set first = turns_at + loop.index0 %}
    let {{ name }} = bitcast<vec4f>(vec4u({% for c in "xyzw" %}field(row, {{ first }}u + pair.{{ c }} * 2u), {% endfor %}));
    {% endfor %}
    {% endif %}
    {% for name in (["own", "partner"] if rotated else ["own"]) %}
    let {{ name }}_values = {{ four(x, name) }};
    let {{ name }}_factors = vec4f({% if norm %}{% for c in "xyzw" %}factors[{{ factors_at }}u + {{ name }}.{{ c }}], {% endfor %}{% else %}1.0{% endif %});
    {% endfor %}
    var result = own_values * own_factors;
    {% if rotated %}
    let turned = result * cosines + partner_values * partner_factors * select(sines, -sines, own < partner);
    result = {% if rotated < head_dim %}select(result, turned, own == turning){% else %}turned{% endif %};
    {% endif %}
    return padded(quad, result);
}
{% endfor %}

struct Entry { key: Cached, value: Cached }

fn v_quad(row: u32, head: u32, quad: u32) -> vec4f {
    let indices = elements(quad);
    return {{ four(v, "indices") }};
}

// A quad of a row's key and of its value, as the cache holds them.
fn new_entry(row: u32, head: u32, quad: u32) -> Entry {
    {% if cache == "q8_0" %}
    // Magnitudes compare as their bits do, with NaN the largest, so that it reaches the scale.
    var peaks = vec2u();
    let scale = k_scale(row, head, quad);
    for (var other = quad / 8u * 8u; other < min(quad / 8u * 8u + 8u, QUADS); other++) {
        let key = bitcast<vec4u>(k_turned(row, head, other) * scale) & vec4u(0x7fffffffu);
        let value = bitcast<vec4u>(v_quad(row, head, other)) & vec4u(0x7fffffffu);
        {% for c in "xyzw" %}peaks = max(peaks, vec2u(key.{{ c }}, value.{{ c }})); {% endfor %}
    }
    return Entry(pack(k_turned(row, head, quad) * scale, peaks.x), pack(v_quad(row, head, quad), peaks.y));
    {% else %}
    return Entry(pack(k_quad(row, head, quad)), pack(v_quad(row, head, quad)));
    {% endif %}
}

fn store(row: u32, kv_head: u32, quad: u32, entry: Entry) {
    let head = head_in_page(field(row, {{ table_at + 1 }}u), kv_head);
    let token = field(row, INDEX) % PAGE;
    set_keys(head, token, quad, entry.key);
    set_values(head, token, quad, entry.value);
}

{% if out is defined %}
fn put(row: u32, head: u32, quad: u32, result: vec4f) {
    {% for c in range(4) %}
    if quad * 4u + {{ c }}u < HEAD_DIM { {{ at(out, "row", "head * HEAD_DIM + quad * 4u + " ~ c ~ "u") }} = result[{{ c }}]; }
    {% endfor %}
}
{% endif %}
