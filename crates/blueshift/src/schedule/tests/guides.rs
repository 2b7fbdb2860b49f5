//! Guides with no grammar, and what the scheduler makes of them.

use blueshift_text::{self as text, Guide, Mask};

use super::*;

/// What a guide says after a reply so far.
#[derive(Clone, Copy, PartialEq)]
pub enum Says {
    Nothing,
    AllBut(u32),
    Done,
    Error,
}

pub type Rule = fn(&[u32]) -> Says;

/// Always masked; awake after certain tokens; and two that wake late, and then end the reply or fail.
pub const RULES: [Rule; 4] = [
    |reply| Says::AllBut(reply.len() as u32 * 3 % VOCAB),
    |reply| if reply.len() % 32 > 12 && reply.ends_with(&[2]) { Says::AllBut(3) } else { Says::Nothing },
    |reply| late(reply, Says::Done),
    |reply| late(reply, Says::Error),
];

fn late(reply: &[u32], ending: Says) -> Says {
    match reply {
        [.., last] if (20..30).contains(&reply.len()) => Says::AllBut((last + 1) % VOCAB),
        _ if reply.len() == 45 => ending,
        _ => Says::Nothing,
    }
}

struct Ruled(Rule, Vec<u32>);

impl Guide for Ruled {
    fn mask(&mut self) -> text::Result<Option<Mask>> {
        match self.0(&self.1) {
            Says::Nothing => Ok(None),
            Says::AllBut(id) => Ok(Some([!(1 << id)].into())),
            Says::Error => Err(text::Error::Grammar("it is too hard".into())),
            Says::Done => panic!("a guide that is done was asked for a mask"),
        }
    }

    fn push(&mut self, id: u32) -> text::Result<()> {
        assert!(![Says::AllBut(id), Says::Done, Says::Error].contains(&self.0(&self.1)));
        self.1.push(id);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.0(&self.1) == Says::Done
    }
}

pub fn guided(mut goal: Goal, rule: Option<Rule>) -> Goal {
    if let Goal::Write(writing) = &mut goal {
        writing.guidance = rule.map(|rule| Guidance::new(Box::new(Ruled(rule, Vec::new()))).unwrap());
    }
    goal
}

/// [`lone_reply`] under a rule, and what that says at the end.
pub fn ruled_reply(adapter: Option<u32>, prompt: &[u32], count: usize, rule: Option<Rule>) -> (Vec<u32>, Says) {
    let mut reply = Vec::new();
    loop {
        let says = rule.map_or(Says::Nothing, |rule| rule(&reply));
        if reply.len() == count || [Says::Done, Says::Error].contains(&says) {
            return (reply, says);
        }
        let free = lone_reply(adapter, &[prompt, &reply].concat(), 1)[0];
        reply.push(if says == Says::AllBut(free) { (free + 1) % VOCAB } else { free });
    }
}

fn submit(bench: &mut Bench, rule: Rule, count: usize) -> JobId {
    let goal = guided(writing(&text(1, 10), count, None), Some(rule));
    bench.scheduler.submit(Request::new(text(1, 10), Reuse::Cache, goal))
}

#[test]
fn a_reply_runs_ahead_only_while_its_guide_is_dormant() {
    for layout in [dense(), hybrid()] {
        let mut bench = Bench::roomy(layout);
        let id = submit(&mut bench, RULES[2], 99);
        let mut ahead = Vec::new();
        while !bench.has_ended(id) {
            let before = bench.scheduler.jobs[&id].tokens.len();
            bench.step();
            // The steps that are dropped when the guide wakes still take their turns, and give no token.
            let job = bench.scheduler.jobs.get(&id).filter(|job| job.tokens.len() > before);
            ahead.extend(job.filter(|job| job.history.in_flight() > 0).map(|job| job.tokens.len() - 10));
        }
        assert_eq!(ahead, Vec::from_iter((1..20).chain(31..45)));
        let Told { drawn, ending, .. } = bench.finish(id);
        assert_eq!(
            (drawn, ending.unwrap().unwrap()),
            (ruled_reply(None, &text(1, 10), 99, Some(RULES[2])).0, Ending::Complete)
        );
    }
}

#[test]
fn a_guide_that_fails_or_is_dropped_while_it_is_lent_takes_no_other_request_along() {
    let mut bench = Bench::roomy(hybrid());
    let [dropped, failing] = [RULES[0], RULES[3]].map(|rule| submit(&mut bench, rule, 99));
    let plain = bench.submit(&text(2, 10), 99);
    (0..9).for_each(|_| bench.step());
    let mut was_lent = false;
    while !was_lent {
        bench.step_with(|scheduler| {
            was_lent = scheduler.flights[0].parts.iter().any(|part| part.job == dropped);
            _ = was_lent.then(|| scheduler.remove(dropped));
        });
    }
    assert!(bench.finish(failing).ending.unwrap().unwrap_err().to_string().contains("it is too hard"));
    assert_eq!(bench.finish(plain).drawn, lone_reply(None, &text(2, 10), 99));
}
