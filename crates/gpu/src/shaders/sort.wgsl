{# Sorts a step's picks by their matrix, in one workgroup, so that a tiled product reads each expert's weights once.

   `sorted` gets three words for each tile: its matrix, and the range of its picks, which may be empty. Then come the
   picks. Their order within a matrix is left to chance, and no result depends on it. A pick whose matrix has no seat
   is left out. #}
{% from "macros.wgsl" import matrix_of %}
{{ matrix_of(picks, routes if routes is defined else none) }}
const THREADS = 256u;
const MATRICES = {{ matrices }}u;
const TILES = {{ tiles }}u;
const TILE_ROWS = {{ tile_rows }}u;

var<workgroup> counts: array<atomic<u32>, MATRICES>;
var<workgroup> next_place: array<atomic<u32>, MATRICES>;

fn put(tile: u32, words: vec3u) {
    for (var i = 0u; i < 3u; i++) { sorted[3u * tile + i] = words[i]; }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let picks = step.{{ count }} * {{ picks }}u;
    for (var matrix = thread; matrix < MATRICES; matrix += THREADS) { atomicStore(&counts[matrix], 0u); }
    workgroupBarrier();
    for (var pick = thread; pick < picks; pick += THREADS) {
        if matrix_of(pick) < MATRICES { atomicAdd(&counts[matrix_of(pick)], 1u); }
    }
    workgroupBarrier();

    var place = 0u;
    var tile = 0u;
    for (var matrix = 0u; matrix < MATRICES; matrix++) {
        let count = atomicLoad(&counts[matrix]);
        let tiles = (count + TILE_ROWS - 1u) / TILE_ROWS;
        if matrix % THREADS == thread {
            atomicStore(&next_place[matrix], place);
            for (var i = 0u; i < tiles; i++) {
                put(tile + i, vec3u(matrix, place + i * TILE_ROWS, place + min(count, (i + 1u) * TILE_ROWS)));
            }
        }
        place += count;
        tile += tiles;
    }
    for (tile += thread; tile < TILES; tile += THREADS) { put(tile, vec3u()); }
    workgroupBarrier();
    for (var pick = thread; pick < picks; pick += THREADS) {
        if matrix_of(pick) < MATRICES { sorted[3u * TILES + atomicAdd(&next_place[matrix_of(pick)], 1u)] = pick; }
    }
}
