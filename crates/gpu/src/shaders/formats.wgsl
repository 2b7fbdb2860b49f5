{# How each weight type is unpacked, for every kernel that reads weights. `weights/layout.rs` draws the bytes.

   A group is 32 adjacent weights of a row, and a quad is four of them. For a type T this defines
     fetch_T(row, group)         the group's bits, from the row that starts at `quads[row]`
     weights_T(bits, j)          quad j as floats
   and, if T is quantised, the parts of `weight = scale · quant − minimum`:
     quants_T(bits, j)           quad j as four packed bytes
     scales_T(bits)              scale in `xy` and minimum in `zw`, for the group's two halves.
   Kernels pass a constant j, so that the bits stay in registers. #}
fn floats(quants: u32) -> vec4f {
    return vec4f(bitcast<vec4i>(vec4u(quants) << vec4u(24, 16, 8, 0)) >> vec4u(24));
}

{% for layout in layouts %}
{% set T = layout.dtype %}
struct Bits_{{ T }} { quads: array<vec4u, {{ layout.quads }}>, high: vec2u, own: u32, common_: u32 }

fn fetch_{{ T }}(row: u32, group: u32) -> Bits_{{ T }} {
    var bits: Bits_{{ T }};
    {% for plane in range(layout.quads) %}
    bits.quads[{{ plane }}] = quads[row + {{ plane * layout.groups }}u + group];
    {% endfor %}
    {% for plane in range(layout.high_words) %}
    bits.high[{{ plane }}] = words[row * 4u + {{ layout.high_at + plane * layout.groups }}u + group];
    {% endfor %}
    {% if layout.quantized %}
    bits.own = words[row * 4u + {{ layout.own_at }}u + group / 2u] >> (group % 2u * 16u);
    {% endif %}
    {% if layout.has_common %}
    bits.common_ = words[row * 4u + {{ layout.common_at }}u + group / 8u];
    {% endif %}
    return bits;
}

{% if layout.quantized %}
fn quants_{{ T }}(bits: Bits_{{ T }}, j: u32) -> u32 {
    {% if T == "Q8_0" %}
    return bits.quads[j / 4u][j % 4u];
    {% else %}
    var quants = (bits.quads[0][j % 4u] >> (j / 4u * 4u)) & 0x0f0f0f0fu;
    {% if layout.high_words == 1 %}
    quants |= ((bits.high.x >> j) << 4u) & 0x10101010u;
    {% elif layout.high_words == 2 %}
    quants |= ((bits.high[j / 4u] >> (j % 4u * 2u)) << 4u) & 0x30303030u;
    {% endif %}
    return quants;
    {% endif %}
}

fn scales_{{ T }}(bits: Bits_{{ T }}) -> vec4f {
    {% if T == "Q4_K" %}
    return (unpack2x16float(bits.common_) * floats(bits.own).xy).xxyy;
    {% elif T == "Q6_K" %}
    let scales = unpack2x16float(bits.common_).x * floats(bits.own).xy;
    return vec4f(scales, scales * 32.0);
    {% else %}
    let scale = unpack2x16float(bits.own).xx;
    return vec4f(scale, scale * {{ {"Q8_0": 0, "Q4_0": 8, "Q5_0": 16}[T] }}.0);
    {% endif %}
}
{% endif %}

fn weights_{{ T }}(bits: Bits_{{ T }}, j: u32) -> vec4f {
    {% if layout.quantized %}
    let scales = scales_{{ T }}(bits);
    return scales[j / 4u] * floats(quants_{{ T }}(bits, j)) - scales[2u + j / 4u];
    {% elif T == "F32" %}
    return bitcast<vec4f>(bits.quads[j]);
    {% else %}
    let pairs = select(bits.quads[j / 2u].xy, bits.quads[j / 2u].zw, j % 2u == 1u);
    {% if T == "F16" %}
    return vec4f(unpack2x16float(pairs.x), unpack2x16float(pairs.y));
    {% else %}
    return bitcast<vec4f>(vec4u(pairs.x << 16u, pairs.x & 0xffff0000u, pairs.y << 16u, pairs.y & 0xffff0000u));
    {% endif %}
    {% endif %}
}
{% endfor %}
