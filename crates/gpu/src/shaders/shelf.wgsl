{# Finds a row's adapter on a product's shelf, which `shelves/shelf.rs` draws. #}
const DIRECTORY = {{ shelf.directory_at }}u;
const ROW_CAPACITY = {{ shelf.row_capacity }}u; // `reduced` is `[rank / 4, ROW_CAPACITY, 4]`

// The number of a row's adapter, and the bits of its scale.
fn choice(row: u32) -> vec2u {
    let at = 2u * ({% if shelf.of_outputs %}step.rows + {% endif %}row);
    return vec2u(field(step.rows, at), field(step.rows, at + 1u));
}

// An entry of that adapter's record. It is zeros if the row has none that changes this product.
fn listing(row: u32, entry: u32) -> vec4u {
    return shelf[DIRECTORY + 1u + min(choice(row).x, shelf[DIRECTORY].x) * {{ shelf.entries }}u + entry];
}

fn fractions(bits: vec2u) -> vec4f {
    return vec4f(unpack2x16snorm(bits.x), unpack2x16snorm(bits.y));
}
