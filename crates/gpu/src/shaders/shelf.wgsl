{# Finds a row's adapter on a product's shelf, which `shelves/shelf.rs` draws. #}
const DIRECTORY = {{ shelf.directory_at }}u;
const ROW_CAPACITY = {{ shelf.row_capacity }}u; // `reduced` is `[rank / 4, ROW_CAPACITY, 4]`
const OCTETS = {{ (shelf.cols + 7) // 8 }}u; // in a row of A

// The number of a row's adapter, and the bits of its scale.
fn choice(row: u32) -> vec2u {
    let at = 2u * ({% if shelf.of_outputs %}step.rows + {% endif %}row);
    return vec2u(field(step.rows, at), field(step.rows, at + 1u));
}

// An entry of that adapter's record. It is zeros if the row has none that changes this product.
fn listing(row: u32, entry: u32) -> vec4u {
    return shelf[DIRECTORY + 1u + min(choice(row).x, shelf[DIRECTORY].x) * {{ shelf.entries }}u + entry];
}

// The adapter's ranks, in all its updates of this product.
fn ranks_of(row: u32) -> u32 {
    return listing(row, 0u).y;
}

// Where a rank's row of A starts.
fn a_row(row: u32, rank: u32) -> u32 {
    return listing(row, 0u).x + ranks_of(row) / 4u + rank * OCTETS;
}

// What a rank's fractions of A and B are multiplied by.
fn unit_of(row: u32, rank: u32) -> f32 {
    return bitcast<f32>(shelf[listing(row, 0u).x + rank / 4u][rank % 4u]) * bitcast<f32>(choice(row).y);
}

// A row of B: where it starts, and the octets of ranks that it has.
struct BRow { at: u32, first: u32, end: u32 }

fn b_row(row: u32, n: u32) -> BRow {
    let own = {% if shelf.gated %}n % 2u * {{ shelf.granule }}u + n / 2u{% else %}n{% endif %};
    let update = listing(row, 1u + own / {{ shelf.granule }}u);
    return BRow(update.x + own * update.y, update.z, update.z + update.y);
}

fn fractions(bits: vec2u) -> vec4f {
    return vec4f(unpack2x16snorm(bits.x), unpack2x16snorm(bits.y));
}

fn factors_of(quad: u32) -> vec4f {
    return {% if shelf.normed %}bitcast<vec4f>(shelf[min(quad, {{ (shelf.cols - 1) // 4 }}u)]){% else %}vec4f(1.0){% endif %};
}
