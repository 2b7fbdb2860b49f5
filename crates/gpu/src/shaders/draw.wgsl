{# Draws a token by the rules of `blueshift_graph::sampling`, with a workgroup for each output.

   Each filter raises `lowest`, the lowest rank that is kept. A radix selection finds it without sorting. #}
{% include "ranks.wgsl" %}
{% set own_peaks = (stripes + 255) // 256 %}
const THREADS = 256u;
const SHORTLIST = 512u;
const WHOLE = 2147483648.0; // a probability of 1, in fixed point

// What a selection counts.
const PEAKS = 0u;
const TOKENS = 1u;
const PROBABILITY = 2u;

var<workgroup> best: array<atomic<u32>, 3>; // the highest rank, the highest score, the complement of the winner
var<workgroup> live: array<u32, STRIPES>; // the stripes that hold candidates
var<workgroup> shortlist: array<vec2u, SHORTLIST>; // the candidates themselves, if they are few
var<workgroup> counts: array<atomic<u32>, 2>; // of both
var<workgroup> bins: array<atomic<u32>, THREADS>;
var<workgroup> sixteens: array<u32, 16>;
var<workgroup> chosen: vec2u;
var<workgroup> masses: array<vec2u, THREADS>;

var<private> output: u32;
var<private> thread: u32;
var<private> own_peaks: array<u32, {{ own_peaks }}>;
var<private> stripes: u32;
var<private> candidates: u32;
var<private> shortlisted: bool;
var<private> highest: f32;
var<private> temperature: f32;
var<private> lowest: u32;

fn logit(rank: u32) -> f32 {
    return bitcast<f32>(select(~rank, rank & 0x7fffffffu, rank >= 0x80000000u));
}

fn rank_of(value: f32) -> u32 {
    return rank_of_bits(bitcast<u32>(value));
}

// The logarithm of a token's probability, relative to the likeliest.
fn relative(rank: u32) -> f32 {
    return (logit(rank) - highest) / temperature;
}

// A rank and an id.
fn candidate(i: u32) -> vec2u {
    if shortlisted { return shortlist[i]; }
    let id = i / stripes * STRIPES + live[i % stripes];
    return vec2u(rank_of_bits(bits_of_id(output, id)), id);
}

// Finds the tokens that reach `lowest`.
fn find_candidates() {
    for (var i = 0u; i < {{ own_peaks }}u; i++) {
        if own_peaks[i] >= lowest { live[atomicAdd(&counts[0], 1u)] = i * THREADS + thread; }
    }
    workgroupBarrier();
    stripes = atomicLoad(&counts[0]);
    candidates = stripes * DEPTH;
    for (var i = thread; i < candidates; i += 4u * THREADS) {
        let four = array({% for u in range(4) %}candidate(i + {{ u }}u * THREADS), {% endfor %});
        for (var u = 0u; u < 4u; u++) {
            if four[u].x < lowest { continue; }
            let at = atomicAdd(&counts[1], 1u);
            if at < SHORTLIST { shortlist[at] = four[u]; }
        }
    }
    workgroupBarrier();
    shortlisted = atomicLoad(&counts[1]) <= SHORTLIST;
    if shortlisted { candidates = atomicLoad(&counts[1]); }
}

// The highest rank at and above which there is `amount` of `what`, or 0 if there is less in all.
fn select_rank(what: u32, amount: u32, mass: f32) -> u32 {
    var prefix = 0u;
    var needed = amount;
    for (var digits = 0u; digits < 4u; digits++) {
        let shift = 24u - digits * 8u;
        atomicStore(&bins[thread], 0u);
        workgroupBarrier();
        if thread == 0u { chosen = vec2u(0u, NONE); }
        for (var i = thread; i < select(candidates, STRIPES, what == PEAKS); i += THREADS) {
            var rank: u32;
            if what == PEAKS { rank = own_peaks[i / THREADS]; } else { rank = candidate(i).x; }
            if rank < lowest || (rank >> shift) >> 8u != prefix { continue; }
            let weight = select(1u, u32(exp(relative(rank)) / mass * WHOLE + 0.5), what == PROBABILITY);
            atomicAdd(&bins[(rank >> shift) & 255u], weight);
        }
        workgroupBarrier();
        if thread < 16u {
            sixteens[thread] = 0u{% for i in range(16) %} + atomicLoad(&bins[thread * 16u + {{ i }}u]){% endfor %};
        }
        workgroupBarrier();
        var above = 0u;
        for (var i = 0u; i < 16u; i++) {
            above += select(0u, sixteens[i], i > thread / 16u);
            above += select(0u, atomicLoad(&bins[thread / 16u * 16u + i]), i > thread % 16u);
        }
        if above < needed && needed - above <= atomicLoad(&bins[thread]) { chosen = vec2u(thread, needed - above); }
        workgroupBarrier();
        prefix = (prefix << 8u) | chosen.x;
        needed = chosen.y;
    }
    return prefix;
}

fn add_wide(a: vec2u, b: vec2u) -> vec2u {
    return a + b + vec2u(0u, u32((a.x + b.x) < a.x));
}

// Summed in 64-bit fixed point, because the order of the candidates varies from run to run.
fn total_mass() -> f32 {
    var own = vec2u();
    for (var i = thread; i < candidates; i += THREADS) {
        let rank = candidate(i).x;
        if rank >= lowest { own = add_wide(own, vec2u(u32(exp(relative(rank)) * WHOLE + 0.5), 0u)); }
    }
    masses[thread] = own;
    workgroupBarrier();
    var total = vec2u();
    for (var i = 0u; i < THREADS; i++) { total = add_wide(total, masses[i]); }
    return f32(total.x) / WHOLE + f32(total.y) * 2.0;
}

fn mix_bits(bits: u32) -> u32 {
    let first = (bits ^ (bits >> 16u)) * 0x85ebca6bu;
    let second = (first ^ (first >> 13u)) * 0xc2b2ae35u;
    return second ^ (second >> 16u);
}

fn gumbel(id: u32) -> f32 {
    let key = step.output[output].key;
    let u = min((f32(mix_bits(mix_bits(id ^ key[0]) + key[1])) + 0.5) / 4294967296.0, 0.9999999);
    // Winners have a small u, where a GPU's `log(1 − u)` has no accuracy left.
    let series = u * (1.0 + u * (1.0 / 2.0 + u * (1.0 / 3.0 + u * (1.0 / 4.0 + u * (1.0 / 5.0 + u / 6.0)))));
    return -log(select(-log(1.0 - u), series, u < 0.1));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    let rules = step.output[group.y];
    if rules.cell == NONE { return; }
    output = group.y;
    thread = index;
    temperature = rules.temperature;
    let greedy = rules.temperature == 0.0;
    if thread < 3u { atomicStore(&best[thread], 0u); }
    if thread < 2u { atomicStore(&counts[thread], 0u); }
    {% for i in range(own_peaks) %}
    own_peaks[{{ i }}] = peaks[output * STRIPES + min({{ i }}u * THREADS + thread, STRIPES - 1u)];
    {% endfor %}
    if {{ own_peaks - 1 }}u * THREADS + thread >= STRIPES { own_peaks[{{ own_peaks - 1 }}] = 0u; }
    var own = 0u;
    for (var i = 0u; i < {{ own_peaks }}u; i++) { own = max(own, own_peaks[i]); }
    workgroupBarrier();
    atomicMax(&best[0], own);
    workgroupBarrier();
    let top = max(atomicLoad(&best[0]), 0x00800000u); // the rank of the lowest finite float
    highest = logit(top);

    // The noise spans less than 26, so what lies further down cannot win.
    lowest = max(rank_of(highest - 26.0 * temperature), 1u);
    if greedy { lowest = top; }
    // At least k tokens reach the k-th highest peak.
    if !greedy && rules.top_k != 0u { lowest = max(lowest, select_rank(PEAKS, rules.top_k, 1.0)); }
    find_candidates();
    if !greedy {
        if rules.top_k != 0u { lowest = max(lowest, select_rank(TOKENS, rules.top_k, 1.0)); }
        if rules.top_p < 1.0 {
            lowest = max(lowest, select_rank(PROBABILITY, max(u32(rules.top_p * WHOLE), 1u), total_mass()));
        }
        lowest = max(lowest, rank_of(highest - rules.min_p_gap));
    }

    var leader = vec2u(0u, NONE); // a score and an id
    for (var i = thread; i < candidates; i += THREADS) {
        let token = candidate(i);
        let rank = token.x;
        let id = token.y;
        if rank < lowest { continue; }
        var score = rank;
        if !greedy { score = rank_of(relative(rank) + gumbel(id)); }
        if score > leader.x || (score == leader.x && id < leader.y) { leader = vec2u(score, id); }
    }
    if leader.y != NONE { atomicMax(&best[1], leader.x); }
    workgroupBarrier();
    if leader.x == atomicLoad(&best[1]) { atomicMax(&best[2], ~leader.y); }
    workgroupBarrier();
    if thread == 0u {
        let winner = ~atomicLoad(&best[2]);
        cells[rules.cell] = winner;
        drawn[output] = winner;
    }
}
