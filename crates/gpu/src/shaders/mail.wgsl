{# An adapter's change to a product that streams its weights. A workgroup *posts* one rank of `scale · A · x` to the mail,
   and those that have the weights *collect* all ranks once their own sums are done. The norm's divisor comes after that.

   Decode pays for each dispatch that waits for another, so with `patience` both kinds of workgroup share one. WebGPU
   promises no order among them, so a thread that has asked for a rank that often computes it by itself. Nor does it
   order two writes, so a word is its own flag: the mail starts as zeros.

   `exchange` names a float of shared memory for each thread. #}
{% set unroll = [((shelf.cols + 7) // 8 + threads - 1) // threads, 4] | min %}

fn address(row: u32, rank: u32) -> u32 {
    return (rank / 8u * {{ mail_rows }}u + shelf[DIRECTORY].y + row) * 8u + rank % 8u;
}

// One thread's share of a row of A times x.
fn share(row: u32, a: u32, thread: u32) -> f32 {
    var sum = 0.0;
    for (var first = thread; first < OCTETS; first += {{ unroll }}u * THREADS) {
        {% for u in range(unroll) %}
        let octet{{ u }} = first + {{ u }}u * THREADS;
        let a{{ u }} = shelf[a + min(octet{{ u }}, OCTETS - 1u)];
        {% for h in range(2) %}
        let x{{ u }}_{{ h }} = x_quad(row, 2u * octet{{ u }} + {{ h }}u) * factors_of(2u * octet{{ u }} + {{ h }}u);
        {% endfor %}
        {% endfor %}
        {% for u in range(unroll) %}
        sum += dot(fractions(a{{ u }}.xy), x{{ u }}_0) + dot(fractions(a{{ u }}.zw), x{{ u }}_1);
        {% endfor %}
    }
    return sum;
}

// A zero travels as -0.
fn send(row: u32, rank: u32, value: f32) -> u32 {
    let bits = select(bitcast<u32>(value), 0x80000000u, bitcast<u32>(value) == 0u);
    atomicStore(&mail[address(row, rank)], bits);
    return bits;
}

fn post(row: u32, rank: u32, thread: u32) {
    if rank >= ranks_of(row) { return; }
    let unit = unit_of(row, rank);
    {{ exchange }}[thread] = share(row, a_row(row, rank), thread);
    workgroupBarrier();
    if thread < 16u {
        var sum = 0.0;
        for (var other = thread; other < THREADS; other += 16u) { sum += {{ exchange }}[other]; }
        {{ exchange }}[thread] = sum;
    }
    workgroupBarrier();
    if thread == 0u { _ = send(row, rank, (0.0{% for i in range(16) %} + {{ exchange }}[{{ i }}]{% endfor %}) * unit); }
}

fn collect(row: u32, rank: u32) -> f32 {
    let at = address(row, rank);
    var bits = {{ "0u" if patience == 0 else "atomicLoad(&mail[at])" }};
    {% if patience is not none %}
    // Direct3D gets a plain load for `atomicLoad`, which a cache may answer for ever.
    for (var asked = 1u; (bits == 0u) & (asked < {{ patience }}u); asked++) { bits = atomicOr(&mail[at], 0u); }
    if bits == 0u {
        // The sums of `post`, in its order.
        var all = 0.0;
        for (var first = 0u; first < 16u; first++) {
            var sum = 0.0;
            for (var other = first; other < THREADS; other += 16u) { sum += share(row, a_row(row, rank), other); }
            all += sum;
        }
        bits = send(row, rank, all * unit_of(row, rank));
    }
    {% endif %}
    return bitcast<f32>(bits);
}

{% set ways = range(2 if shelf.gated else 1) %}
// What the adapter adds to row `n` of the weight, and to the next if that is a gate. All threads call it, and those that
// `want` it get it. B is fetched an octet ahead, so that it is on its way while the ranks are collected.
fn changes(row: u32, n: u32, want: bool, thread: u32) -> vec2f {
    const ROUND = THREADS / 8u; // octets
    let ranks = ranks_of(row);
    var sums = vec2f();
    {% for w in ways %}
    let b{{ w }} = b_row(row, n + {{ w }}u);
    var next{{ w }} = shelf[b{{ w }}.at];
    {% endfor %}
    for (var first = 0u; 8u * first < ranks; first += ROUND) {
        workgroupBarrier();
        if thread < min(8u * ROUND, ranks - 8u * first) { {{ exchange }}[thread] = collect(row, 8u * first + thread); }
        workgroupBarrier();
        {% for w in ways %}
        for (var octet = max(first, b{{ w }}.first); want & (octet < min(first + ROUND, b{{ w }}.end)); octet++) {
            let b = next{{ w }};
            next{{ w }} = shelf[b{{ w }}.at + min(octet + 1u, b{{ w }}.end - 1u) - b{{ w }}.first];
            let at = 8u * (octet - first);
            {% for pair in ["xy", "zw"] %}{% set h = loop.index0 %}
            sums[{{ w }}] += dot(fractions(b.{{ pair }}), vec4f({% for i in range(4) %}{{ exchange }}[at + {{ 4 * h + i }}u], {% endfor %}));
            {% endfor %}
        }
        {% endfor %}
    }
    return sums;
}
