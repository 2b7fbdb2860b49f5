{# What the kernels for matrix units share. The units multiply 16 × 16 tiles of f16 into sums of f32. Tiles lie in shared
   memory as lines of quads, with a gap after each line that spreads them over the memory banks. They must be aligned to 16
   bytes, which WGSL cannot ask for, so every variable there has a multiple of that size. #}
const SUBGROUP = 32u;
alias Left = coop_mat16x16<f16, A>;
alias Right = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;

// Drivers see that this changes no bit.
fn halves(bits: vec2u) -> vec4<f16> {
    return vec4<f16>(vec4f(unpack2x16float(bits.x), unpack2x16float(bits.y)));
}
