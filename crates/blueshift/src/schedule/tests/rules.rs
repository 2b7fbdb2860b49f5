//! Who gets rows and memory, and what is reused.

use super::*;
use crate::ErrorKind;

const IN_TURN: Limits = Limits { steps_in_flight: 1, ..LIMITS };

#[test]
fn the_lowest_free_number_comes_first() {
    let mut pool = Pool::default();
    assert_eq!([(); 4].map(|()| pool.take()), [0, 1, 2, 3]);
    pool.give([2, 0]);
    assert_eq!([(); 3].map(|()| pool.take()), [0, 2, 4]);
}

#[test]
fn the_longest_sequence_is_bound_by_bytes_and_by_pages() {
    assert_eq!(dense().longest(5000, 350, &LIMITS), 3 * PAGE_TOKENS);
    assert_eq!(dense().longest(5000, 99, &LIMITS), 0);
    assert_eq!(dense().longest(5000, u64::MAX, &Limits { pages: 2, ..LIMITS }), 2 * PAGE_TOKENS);
    assert_eq!(layout(&[Some(70)], 0).longest(1 << 30, 3000, &LIMITS), 1 << 30);
}

#[test]
fn replies_flow_while_a_long_prompt_is_read_in_chunks() {
    let mut bench = Bench::new(dense(), IN_TURN, u64::MAX);
    let replies = [1, 2].map(|seed| bench.submit(&text(seed, 10), 20));
    bench.step();
    bench.turn(&text(3, 400), 2);
    assert_eq!(bench.device.steps[..2], [vec![10, 10], vec![1, 1, 128]]);
    assert_eq!(bench.device.steps[2..], [[1, 1, 128], [1, 1, 128], [1, 1, 16], [1, 1, 1]]);
    for (seed, id) in (1..).zip(replies) {
        assert_eq!(bench.finish(id).drawn, lone_reply(None, &text(seed, 10), 20));
    }
}

#[test]
fn a_short_prompt_does_not_wait_for_the_end_of_a_long_one() {
    let mut bench = Bench::new(dense(), IN_TURN, u64::MAX);
    bench.submit(&text(1, 2000), 1);
    bench.turn(&text(2, 20), 1);
    assert_eq!(bench.device.steps, [[128, 20]]);
}

#[test]
fn prompts_are_read_however_small_a_step_is() {
    for rows in [1, 2, 3, 40] {
        let mut bench = Bench::new(hybrid(), Limits { rows, ..LIMITS }, u64::MAX);
        for (seed, id) in [1, 2, 3].map(|seed| (seed, bench.submit(&text(seed, 100), 5))) {
            assert_eq!(bench.finish(id).drawn, lone_reply(None, &text(seed, 100), 5));
        }
    }
}

#[test]
fn requests_that_come_together_compute_their_prefix_once() {
    for layout in [dense(), sliding(), hybrid()] {
        let mut bench = Bench::roomy(layout);
        let prompt = |own| [text(1, 700), vec![own; 10]].concat();
        let cached = [0, 1, 2, 3].map(|own| bench.submit(&prompt(own), 1)).map(|id| bench.finish(id).tally.cached);
        assert_eq!(cached, [0, 700, 700, 700]);
        assert_eq!(bench.device.steps.concat().iter().sum::<usize>(), 740);
    }
}

#[test]
fn a_later_turn_continues_where_the_reply_ended() {
    for layout in [dense(), sliding(), hybrid()] {
        let mut bench = Bench::roomy(layout);
        let (first, _) = bench.turn(&text(1, 20), 10);
        let (second, cached) = bench.turn(&[first, text(2, 20)].concat(), 350);
        assert_eq!(cached, 29);
        assert_eq!(bench.turn(&[second, text(3, 50)].concat(), 1).1, 399);
    }
}

#[test]
fn a_rewritten_reply_is_left_within_a_page_of_where_it_parts() {
    for (layout, slack) in [(dense(), 0), (sliding(), PAGE_TOKENS), (hybrid(), PAGE_TOKENS)] {
        for common in [595, 550, 400, 201] {
            let mut bench = Bench::roomy(layout.clone());
            let (tokens, _) = bench.turn(&text(1, 200), 400);
            let (_, cached) = bench.turn(&[&tokens[..common], &[VOCAB; 10]].concat(), 1);
            assert!((common - slack..=common).contains(&cached), "{cached} of {common} in {layout:?}");
        }
    }
}

#[test]
fn a_repeated_prompt_recomputes_the_same_last_chunk() {
    for layout in [dense(), sliding(), hybrid()] {
        let mut bench = Bench::roomy(layout);
        assert_eq!([(); 3].map(|()| bench.turn(&text(1, 300), 100).1), [0, 256, 256]);
        assert_eq!([(); 3].map(|()| bench.turn(&text(2, 400), 100).1), [0, 399, 399]);
    }
}

#[test]
fn a_cancelled_prompt_keeps_its_finished_chunks() {
    for layout in [dense(), sliding(), hybrid()] {
        let mut bench = Bench::roomy(layout);
        let id = bench.submit(&text(1, 1000), 5);
        (0..2).for_each(|_| bench.step());
        bench.scheduler.cancel(id);
        assert!(bench.has_ended(id));
        assert_eq!(bench.turn(&text(1, 1000), 5).1, 2 * LIMITS.rows);
    }
}

#[test]
fn what_was_used_longest_ago_makes_way_first() {
    let mut bench = Bench::new(dense(), LIMITS, 1000);
    let mut cached = |seed, len| bench.turn(&text(seed, len), 1).1;
    assert_eq!([cached(1, 192), cached(2, 192), cached(3, 192), cached(1, 200)], [0, 0, 0, 192]);
    assert_eq!([cached(4, 192), cached(3, 192), cached(1, 192), cached(2, 192)], [0, 191, 191, 0]);
}

#[test]
fn when_pages_run_out_the_youngest_is_paused_and_later_computed_again() {
    for layout in [dense(), sliding(), hybrid()] {
        let mut bench = Bench::new(layout.clone(), LIMITS, layout.peak_bytes(300, &LIMITS));
        let jobs = [1, 2, 3].map(|seed| (seed, bench.submit(&text(seed, 50), 250)));
        for (seed, id) in jobs {
            assert_eq!(bench.finish(id).drawn, lone_reply(None, &text(seed, 50), 250));
        }
        assert!(bench.device.steps.concat().iter().sum::<usize>() > 3 * 299, "nothing was computed again");
    }
}

#[test]
fn only_the_request_that_cannot_fit_fails() {
    let mut bench = Bench::roomy(hybrid());
    bench.device.memory_bytes = 500;
    let [large, small] = [1000, 40].map(|len| bench.submit(&text(len, len as usize), 30));
    assert_eq!(bench.finish(large).ending.unwrap().unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(bench.finish(small).drawn, lone_reply(None, &text(40, 40), 30));
}

#[test]
fn sliding_layers_hold_only_their_windows() {
    let mut bench = Bench::roomy(sliding());
    bench.turn(&text(1, 20), 1900);
    // The prompt's page, and those that the end and the last eight checkpoints in the reply see.
    let [sliding, full, _] = bench.taken()[..] else { panic!() };
    assert!(sliding <= 13 && full == 30, "{sliding} and {full}");
}

#[test]
fn drafts_grow_while_they_are_right_and_pause_while_they_are_wrong() {
    let asked = |is_right: bool| {
        let (mut bench, prompt, mut counts) = (Bench::new(dense(), IN_TURN, u64::MAX), text(1, 10), Vec::new());
        let goal = writing(&prompt, 100, Some(Speculation::model()));
        let id = bench.scheduler.submit(Request::new(prompt.clone(), Reuse::Cache, goal));
        while !bench.has_ended(id) {
            if let Some((tokens, count)) = bench.scheduler.question(id) {
                let (len, guesses) = (tokens.len(), lone_reply(None, tokens, count));
                bench.scheduler.answer(id, len, if is_right { guesses } else { vec![VOCAB; count] });
                counts.push(count);
            }
            bench.step();
        }
        let Told { drawn, tally, .. } = bench.finish(id);
        assert_eq!(drawn, lone_reply(None, &prompt, 100));
        assert_eq!((tally.drafted, tally.accepted), (counts.iter().sum(), if is_right { tally.drafted } else { 0 }));
        counts
    };
    assert_eq!(asked(true)[..8], [4, 6, 8, 10, 12, 14, 15, 15]);
    let wrong = asked(false);
    assert!(wrong.starts_with(&[4, 3, 2, 1]) && wrong.len() < 15, "{wrong:?}");
}

#[test]
fn drafts_share_the_outputs_of_a_step() {
    let mut bench = Bench::new(dense(), IN_TURN, u64::MAX);
    let mut asked = |more: u64| {
        let request = |prompt: Vec<_>| {
            Request::new(prompt.clone(), Reuse::Cache, writing(&prompt, 99, Some(Speculation::model())))
        };
        (0..more).for_each(|seed| _ = bench.scheduler.submit(request(text(seed, 10))));
        bench.step();
        bench.scheduler.question(1).map(|(_, count)| count)
    };
    assert_eq!([asked(2), asked(2), asked(4), asked(1)], [Some(4), Some(3), Some(1), None]);
}

#[test]
fn a_cancelled_reply_waits_for_no_prompt_no_draft_and_no_memory() {
    let ends_within = |bench: &mut Bench, id, steps| {
        bench.scheduler.cancel(id);
        (0..steps).for_each(|_| bench.step());
        assert!(bench.has_ended(id));
        bench.finish(id).drawn.len()
    };
    let (mut bench, prompt) = (Bench::new(dense(), IN_TURN, u64::MAX), text(1, 10));
    let drafted = bench.scheduler.submit(Request::new(
        prompt.clone(),
        Reuse::Cache,
        writing(&prompt, 99, Some(Speculation::model())),
    ));
    bench.submit(&text(2, 2000), 1);
    bench.step();
    assert_eq!((ends_within(&mut bench, drafted, 1), &bench.device.steps[1]), (2, &vec![1]));

    let mut bench = Bench::new(dense(), IN_TURN, 400);
    let [_, younger] = [70, 120].map(|len| bench.submit(&text(len, len as usize), 50));
    (0..20).for_each(|_| bench.step());
    assert_eq!(ends_within(&mut bench, younger, 1), 9);
}

#[test]
fn a_conversation_gives_up_checkpoints_before_it_is_dropped() {
    let layout = layout(&[None], 10_000);
    let mut bench = Bench::roomy(layout.clone());
    bench.scheduler.cache = Cache::new(Stock::new(layout, usize::MAX, u64::MAX), 130_000);
    let mut tokens = text(0, 100);
    for turn in 1..20 {
        let (before, prompt) = (tokens.len(), [tokens, text(turn, 50)].concat());
        let request = Request::new(prompt.clone(), Reuse::Cache, writing(&prompt, 100, None));
        let id = bench.scheduler.submit(Request { marks: vec![90, prompt.len() - 5], ..request });
        let Told { drawn, tally, .. } = bench.finish(id);
        assert!(turn == 1 || tally.cached == before - 1, "{} of {before} in turn {turn}", tally.cached);
        tokens = [prompt, drawn].concat();
        (1..=2).for_each(|other| _ = bench.turn(&text(100 * other + turn, 100), 100));
    }
    assert!(bench.taken()[1] <= 13);
}

#[test]
fn an_adapter_takes_memory_from_the_cache_but_not_from_running_requests() {
    let mut bench = Bench::new(dense(), IN_TURN, 400);
    let id = bench.submit(&text(1, 200), 20);
    bench.step();
    assert!(bench.scheduler.set_aside(100, &mut bench.device).unwrap_err().to_string().contains("running requests"));
    assert_eq!(bench.finish(id).drawn.len(), 20);
    bench.scheduler.set_aside(100, &mut bench.device).unwrap();
    assert_eq!((bench.device.bytes(), bench.turn(&text(1, 150), 20).1), (0, 0));
}
