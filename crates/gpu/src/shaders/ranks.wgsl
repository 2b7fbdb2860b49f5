{# Logits as ranks: unsigned integers in the same order, with 0 for what is not finite. Compilers may assume that floats
   are finite, so only bits can be trusted to tell. Stripe s holds the ids s, s + STRIPES, s + 2·STRIPES and so on. #}
const VOCAB = {{ vocab }}u;
const STRIPES = {{ stripes }}u;
const DEPTH = {{ depth }}u;

fn rank_of_bits(bits: u32) -> u32 {
    return select(select(bits | 0x80000000u, ~bits, bits > 0x80000000u), 0u, (bits & 0x7f800000u) == 0x7f800000u);
}

// NaN past the end of the vocabulary.
fn bits_of_id(output: u32, id: u32) -> u32 {
    return logits[output * VOCAB + min(id, VOCAB - 1u)] | select(NONE, 0u, id < VOCAB);
}
