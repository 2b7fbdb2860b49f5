{# Joins the shares of a split attention. A workgroup has one head of one row, and a thread one element.
   With `indices`, rows before that range were not split. #}
{% from "macros.wgsl" import at %}
{% set share = (quads + 1) * 4 %}
const THREADS = {{ threads }}u;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    {% if indices %}if field(group.y, INDEX) < {{ indices[0] }}u { return; }{% endif %}
    let first = (group.y * {{ heads }}u + group.x) * {{ splits * share }}u;
    let i = min(group.z * THREADS + thread, {{ head_dim - 1 }}u);
    // Each share's element, its highest score, and its sum of weights.
    {% for s in range(splits) %}
    {% set weights = s * share + quads * 4 %}
    let share{{ s }} = vec3f(partial[first + {{ s * share }}u + i], partial[first + {{ weights }}u], partial[first + {{ weights + 1 }}u]);
    {% endfor %}
    var peak = share0.y;
    {% for s in range(1, splits) %}peak = max(peak, share{{ s }}.y); {% endfor %}
    var sums = vec2f();
    {% for s in range(splits) %}
    sums += exp(max(share{{ s }}.y - peak, -100.0)) * share{{ s }}.xz;
    {% endfor %}
    if i == group.z * THREADS + thread { {{ at(out, "group.y", "group.x * " ~ head_dim ~ "u + i") }} = sums.x / sums.y; }
}
