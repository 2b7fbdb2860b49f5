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

// The bits of `b` where `mask` is set, and of `a` elsewhere.
fn either(a: vec4u, b: vec4u, mask: u32) -> vec4u {
    return a ^ ((a ^ b) & vec4u(mask));
}

{% for layout in layouts %}
{% set T = layout.dtype %}
struct Bits_{{ T }} { quads: array<vec4u, {{ layout.quads or 1 }}>, words: vec3u, own: u32, own_shift: u32, common_: u32 }

fn fetch_{{ T }}(row: u32, group: u32) -> Bits_{{ T }} {
    var bits: Bits_{{ T }};
    {% for plane in range(layout.quads) %}
    bits.quads[{{ plane }}] = quads[row + {{ plane * layout.groups }}u + group];
    {% endfor %}
    {% for plane in range(layout.bit_words) %}
    bits.words[{{ plane }}] = words[row * 4u + {{ layout.bits_at + plane * layout.groups }}u + group];
    {% endfor %}
    {% if layout.own_bytes == 2 %}
    bits.own = words[row * 4u + {{ layout.own_at }}u + group / 2u];
    // To shift them here would be to wait for them.
    bits.own_shift = group % 2u * 16u;
    {% elif layout.own_bytes == 4 %}
    bits.own = words[row * 4u + {{ layout.own_at }}u + group];
    {% endif %}
    {% if layout.has_common %}
    bits.common_ = words[row * 4u + {{ layout.common_at }}u + group / 8u];
    {% endif %}
    return bits;
}

{% if layout.quantized %}
fn quants_{{ T }}(bits: Bits_{{ T }}, j: u32) -> u32 {
    {% if layout.quads == 2 %}
    return bits.quads[j / 4u][j % 4u];
    {% else %}
    var quants = {% if layout.quads %}(bits.quads[0][j % 4u] >> (j / 4u * 4u)) & 0x0f0f0f0fu{% else %}0u{% endif %};
    {% if layout.bit_words >= 2 %}
    quants |= ((bits.words[j / 4u] >> (j % 4u * 2u)) & 0x03030303u) << {{ 4 * layout.quads }}u;
    {% endif %}
    {% if layout.bit_words % 2 == 1 %}
    quants |= ((bits.words[{{ layout.bit_words - 1 }}] >> j) & 0x01010101u) << {{ 4 if layout.quads else 2 }}u;
    {% endif %}
    {% if layout.levels %}
    // Each bit of the four nibbles, spread over its byte, halves the levels that the byte may be.
    let masks = ((vec4u(quants) >> vec4u(0, 1, 2, 3)) & vec4u(0x01010101u)) * 255u;
    {% for four in layout.levels | batch(4) %}
    let levels{{ loop.index0 }} = vec4u({{ four | join(", ") }}) * 0x01010101u;
    {% endfor %}
    let four = either(either(levels0, levels1, masks.z), either(levels2, levels3, masks.z), masks.w);
    let two = either(four, four.zwzw, masks.y);
    return either(two, two.yyyy, masks.x).x;
    {% elif T == "MXFP4" %}
    // The magnitudes 5, 6 and 7 stand for 6, 8 and 12. The result is counted from −16.
    let large = (quants >> 2u) & 0x01010101u;
    let magnitudes = (quants & 0x07070707u) + (quants & (large * 3u)) + (quants & (quants >> 1u) & large) * 2u;
    let negative = (quants >> 3u) & 0x01010101u;
    return (magnitudes ^ 0x10101010u ^ (negative * 31u)) + negative;
    {% else %}
    return quants;
    {% endif %}
    {% endif %}
}

fn scales_{{ T }}(bits: Bits_{{ T }}) -> vec4f {
    let own = bits.own >> bits.own_shift;
    {% if T in ["Q4_1", "Q5_1"] %}
    return (unpack2x16float(own) * vec2f(1.0, -1.0)).xxyy;
    {% elif T in ["Q4_K", "Q5_K"] %}
    return (unpack2x16float(bits.common_) * floats(own).xy).xxyy;
    {% elif T == "Q2_K" %}
    return unpack2x16float(bits.common_).xxyy * vec4f((vec4u(own) >> vec4u(0, 8, 4, 12)) & vec4u(15));
    {% else %}
    {% if T == "Q8_K" %}
    let scales = vec2f(bitcast<f32>(bits.common_));
    {% elif T == "MXFP4" %}
    let scales = vec2f(bitcast<f32>(own << 16u));
    {% elif layout.has_common %}
    let scales = unpack2x16float(bits.common_).x * floats(own).xy;
    {% else %}
    let scales = unpack2x16float(own).xx;
    {% endif %}
    return vec4f(scales, scales * {{ {"Q4_0": 8, "Q5_0": 16, "MXFP4": 16, "Q3_K": 4, "Q6_K": 32}[T] | default(0) }}.0);
    {% endif %}
}
{% endif %}

fn weights_{{ T }}(bits: Bits_{{ T }}, j: u32) -> vec4f {
    {% if layout.quantized %}
    let scales = scales_{{ T }}(bits);
    return scales[j / 4u] * floats(quants_{{ T }}(bits, j)) - scales[2u + j / 4u];
    {% elif T == "FP8" %}
    // The bits of an E4M3 number make an f16 that is 256 times too small. NaN, with all bits set, carries into its top.
    let bytes = vec2u(bits.quads[j / 4u][j % 4u]) << vec2u(8, 0);
    let magnitudes = (bytes >> vec2u(1)) & vec2u(0x3f803f80u);
    let pairs = magnitudes | ((magnitudes + 0x00800080u) & vec2u(0x40004000u)) | (bytes & vec2u(0x80008000u));
    return vec4f(unpack2x16float(pairs.x), unpack2x16float(pairs.y)).xzyw * (bitcast<f32>(bits.own) * 256.0);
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
