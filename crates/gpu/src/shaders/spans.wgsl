{# Shares out the rows of a prefill. A tile of `tile_rows` rows may span sequences, and each has its own keys. So along y
   there is a workgroup for the start of each sequence, and then one for the start of each tile. Along z are the bands
   of a head, for a kernel that has several. #}
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    const TILE_ROWS = {{ tile_rows }}u;
    let first = step.attending[0];
    var row = first + (group.y - step.sequences) * TILE_ROWS;
    if group.y < step.sequences {
        row = field(group.y, FIRST_ROW);
        if row < first || row >= step.attending[1] || (row - first) % TILE_ROWS == 0u { return; }
    }
    let end = min(row + TILE_ROWS - (row - first) % TILE_ROWS, field(row, SEQUENCE_END));
    attend(row, end - row, group.x * TILE_HEADS, group.z, thread);
}
