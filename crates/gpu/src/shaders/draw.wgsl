{# Draws a token by the rules of `blueshift_graph::sampling`, with a workgroup for each output.

   Top-k raises `lowest`, the lowest rank that takes part. Top-p needs no cut: the winner of a race
   stands if the tokens above it have less than that share of the mass, and else the winner among those is tried. #}
{% include "ranks.wgsl" %}
{% set own_peaks = (stripes + 255) // 256 %}
const THREADS = 256u;
const WHOLE = 2147483648.0; // a weight of 1, in fixed point

var<workgroup> best: array<atomic<u32>, 3>; // the highest rank, the highest score, the complement of the winner
var<workgroup> live: array<u32, STRIPES>; // the stripes that hold candidates
var<workgroup> shortlist: array<vec2u, THREADS>; // the candidates themselves, if they are few
var<workgroup> counts: array<atomic<u32>, 2>; // of both
var<workgroup> bins: array<atomic<u32>, THREADS>;
var<workgroup> by_thread: array<u32, THREADS>;
var<workgroup> sixteens: array<u32, 16>;
var<workgroup> chosen: vec2u;
var<workgroup> masses: array<atomic<u32>, 3>; // 11 bits of the fixed point each

var<private> output: u32;
var<private> thread: u32;
var<private> own_peaks: array<u32, {{ own_peaks }}>;
var<private> stripes: u32;
var<private> listed: vec2u; // the thread's candidate from the shortlist
var<private> leader: vec2u; // the thread's best score in a race, and that id
var<private> mass: vec3u; // in integers, because the order of the candidates varies from run to run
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

{# Runs its body for each `token` of the live stripes that reaches `lowest`: a rank and an id. #}
{% macro each_candidate() %}
    for (var i = thread; i < stripes * DEPTH; i += 4u * THREADS) {
        var four = array({% for u in range(4) %}candidate(i + {{ u }}u * THREADS), {% endfor %});
        for (var u = 0u; u < 4u; u++) {
            let token = four[u];
            if token.x >= lowest { {{ caller() }} }
        }
    }
{% endmacro %}

fn candidate(i: u32) -> vec2u {
    let id = i / stripes * STRIPES + live[i % stripes];
    return vec2u(rank_of_bits(bits_of_id(output, id)), id);
}

// Finds the stripes that reach `lowest`.
fn find_stripes() {
    if thread < 2u { atomicStore(&counts[thread], 0u); }
    workgroupBarrier();
    for (var i = 0u; i < {{ own_peaks }}u; i++) {
        if own_peaks[i] >= lowest { live[atomicAdd(&counts[0], 1u)] = i * THREADS + thread; }
    }
    workgroupBarrier();
    stripes = atomicLoad(&counts[0]);
}

// Raises `lowest` to the k-th highest of the ranks that the first `threads` have, if there are so many.
fn raise_by_counting(k: u32, own: u32, threads: u32) {
    by_thread[thread] = own;
    workgroupBarrier();
    var reaching = 0u;
    for (var i = 0u; i < threads; i += 16u) { reaching += 0u{% for u in range(16) %} + u32(by_thread[i + {{ u }}u] >= own){% endfor %}; }
    if reaching >= k { atomicMax(&best[1], own); }
    workgroupBarrier();
    lowest = max(lowest, atomicLoad(&best[1]));
}

// Raises `lowest` to the k-th highest rank. `own` is the highest of the thread's stripes. Says whether the
// candidates fit the shortlist.
fn keep_highest(k: u32, own: u32) -> bool {
    raise_by_counting(k, own, THREADS);
    find_stripes();
    {% call each_candidate() %}
        let at = atomicAdd(&counts[1], 1u);
        if at < THREADS { shortlist[at] = token; }
    {% endcall %}
    workgroupBarrier();
    if thread == 0u { chosen.x = atomicLoad(&counts[1]); }
    let found = workgroupUniformLoad(&chosen).x;
    if found > THREADS {
        raise_by_digits(k);
        return false;
    }
    listed = select(vec2u(), shortlist[thread], thread < found);
    raise_by_counting(k, listed.x, found);
    return true;
}

// A radix selection, for any number of candidates.
fn raise_by_digits(k: u32) {
    atomicStore(&bins[thread], 0u);
    workgroupBarrier();
    var prefix = 0u;
    var needed = k;
    for (var digits = 0u; digits < 4u; digits++) {
        let shift = 24u - digits * 8u;
        {% call each_candidate() %}if (token.x >> shift) >> 8u == prefix { atomicAdd(&bins[(token.x >> shift) & 255u], 1u); }{% endcall %}
        workgroupBarrier();
        let count = atomicExchange(&bins[thread], 0u);
        by_thread[thread] = count;
        // With fewer than k tokens, every digit is zero.
        if thread == 0u { chosen = vec2u(0u, NONE); }
        workgroupBarrier();
        if thread < 16u { sixteens[thread] = 0u{% for i in range(16) %} + by_thread[thread * 16u + {{ i }}u]{% endfor %}; }
        workgroupBarrier();
        var above = 0u;
        {% for i in range(1, 16) %}
        above += select(0u, sixteens[{{ i }}], {{ i }}u > thread / 16u) + select(0u, by_thread[thread / 16u * 16u + {{ i }}u], {{ i }}u > thread % 16u);
        {% endfor %}
        if above < needed && needed - above <= count { chosen = vec2u(thread, needed - above); }
        workgroupBarrier();
        prefix = (prefix << 8u) | chosen.x;
        needed = chosen.y;
    }
    lowest = max(lowest, prefix);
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

// The winner, and the mass of all that took part.
struct Race { id: u32, mass: f32 }

// A token under `floor` has mass, but cannot win.
fn enter(token: vec2u, floor: u32) {
    var score = token.x;
    if temperature != 0.0 {
        score = rank_of(relative(token.x) + gumbel(token.y));
        mass += (vec3u(u32(exp(relative(token.x)) * WHOLE + 0.5)) >> vec3u(0, 11, 22)) & vec3u(2047u);
    }
    let leads = (score > leader.x) | ((score == leader.x) & (token.y < leader.y));
    if leads & (token.x >= floor) { leader = vec2u(score, token.y); }
}

// Of the tokens that reach `lowest`.
fn race(floor: u32, shortlisted: bool) -> Race {
    leader = vec2u(0u, NONE);
    mass = vec3u();
    workgroupBarrier();
    if thread < 3u { atomicStore(&best[thread], 0u); atomicStore(&masses[thread], 0u); }
    if shortlisted {
        if listed.x >= lowest { enter(listed, floor); }
        workgroupBarrier();
    } else {
        find_stripes();
        {% call each_candidate() %}enter(token, floor);{% endcall %}
    }
    if leader.y != NONE { atomicMax(&best[1], leader.x); }
    {% for i in range(3) %}if mass[{{ i }}] != 0u { atomicAdd(&masses[{{ i }}], mass[{{ i }}]); } {% endfor %}
    workgroupBarrier();
    if leader.y != NONE && leader.x == atomicLoad(&best[1]) { atomicMax(&best[2], ~leader.y); }
    workgroupBarrier();
    let limbs = vec3f(vec3u({% for i in range(3) %}atomicLoad(&masses[{{ i }}]), {% endfor %}));
    return Race(~atomicLoad(&best[2]), dot(limbs, vec3f(1.0, 2048.0, 4194304.0)));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    let rules = step.output[group.y];
    if rules.cell == NONE { return; }
    output = group.y;
    thread = index;
    temperature = rules.temperature;
    let greedy = rules.temperature == 0.0;
    if thread < 2u { atomicStore(&best[thread], 0u); }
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
    lowest = select(max(rank_of(highest - 26.0 * temperature), 1u), top, greedy);
    var shortlisted = false;
    if !greedy && rules.top_k != 0u { shortlisted = keep_highest(rules.top_k, own); }
    let floor = select(rank_of(highest - rules.min_p_gap), 0u, greedy);
    if rules.top_p >= 1.0 { lowest = max(lowest, floor); }

    var winner = NONE;
    var kept_mass = 0.0;
    loop {
        let result = race(floor, shortlisted);
        if thread == 0u {
            if winner == NONE { kept_mass = rules.top_p * result.mass; }
            let stands = result.id == NONE || (winner != NONE && result.mass < kept_mass);
            winner = select(result.id, winner, stands);
            chosen.x = 0u;
            if !(stands || greedy || rules.top_p >= 1.0) { chosen.x = rank_of_bits(bits_of_id(output, winner)) + 1u; }
        }
        let above = workgroupUniformLoad(&chosen).x;
        if above == 0u { break; }
        lowest = above;
    }
    if thread == 0u {
        cells[rules.cell] = winner;
        drawn[output] = winner;
    }
}
