{# Fills the cache before attention, where a row needs the keys of other rows in the same step. #}
{% include "heads.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= KV_HEADS * QUADS { return; }
    store(id.y, id.x / QUADS, id.x % QUADS, new_entry(id.y, id.x / QUADS, id.x % QUADS));
}
