{# Posts an adapter's ranks ahead of a product whose own dispatch does not. #}
{% from "macros.wgsl" import quads %}
{% set exchange = "by_thread" %}
{% include "shelf.wgsl" %}
{% include "mail.wgsl" %}
{{ quads(x) }}
const THREADS = {{ threads }}u;

var<workgroup> by_thread: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    post(group.y, group.x, thread);
}
