//! The fault test: three replicas serve careless callers and difficult OPCOs, and meet faults drawn from a
//! seed. Every piece of paperwork is then checked against the simulator's ledger.
//!
//! `FAULT_TEST_JOBS` (the pieces of paperwork), `FAULT_TEST_FAULTS` and `FAULT_TEST_SEED` change the run. A
//! seed fixes the paperwork and the order of the faults, but not the instant at which each is injected.

mod account;
mod audit;
mod callers;
mod fault;
mod feed;
mod fleet;
mod inbox;
mod opcos;
mod passing;
mod person;
mod quiet;
mod records;
mod sentinel;
mod story;

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use self::audit::Audit;
use self::callers::Callers;
use self::fault::Fault;
use self::feed::FeedReader;
use self::fleet::Fleet;
use self::story::Story;

const PIECES_PER_CFA: usize = 100;
/// Few CFAs are at work at a time, so that a call in doubt is usually followed by a witness.
const CFAS_AT_ONCE: usize = 4;
/// Keeps a slow machine from falling ever further behind.
const STORIES_AT_ONCE: usize = 600;
/// About as long as one fault takes.
const ROUND: Duration = Duration::from_millis(1_500);
/// The last rounds begin only short stories, while the long ones come to their end.
const CLOSING_ROUNDS: usize = 5;
/// Once nothing has ended for this long, what is still open is lost. The sweep runs each minute.
const STANDSTILL: Duration = Duration::from_secs(75);

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name}: not a number")))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_and_nothing_is_created_twice() {
    let pieces = setting("FAULT_TEST_JOBS", 300);
    let faults = setting("FAULT_TEST_FAULTS", Fault::ALL.len());
    let seed = setting("FAULT_TEST_SEED", 1);
    let (mut rng, started) = (StdRng::seed_from_u64(seed as u64), Instant::now());
    let mut stories = draw_stories(pieces, pieces - pieces * CLOSING_ROUNDS.min(faults) / faults, &mut rng);
    let busy = stories.len();
    stories.extend(quiet::stories(&mut rng));

    let mut fleet = Fleet::start().await;
    let callers = Callers::new(&fleet, &stories).await;
    let feed = FeedReader::create(&fleet).await;
    let mut reading = pin!(feed.run(seed as u64));
    let sim = fleet.app.sim.clone();
    let (begin, mut begun) = mpsc::channel(1);
    // No round waits for its jobs, so each fault comes during the recovery from the one before.
    let rounds = async {
        for (round, fault) in Fault::draw(faults, &mut rng).into_iter().enumerate() {
            let [first, end] = [round, round + 1].map(|round| busy * round / faults);
            tokio::join!(begin_stories(first..end, &begin, &callers), fault.inject(&mut fleet, &mut rng));
        }
        drop(begin);
        println!("the faults ended after {} s", started.elapsed().as_secs());
    };
    let open = Cell::new(stories.len());
    let act_out = async |index: usize| {
        callers.act_out(index, &stories[index]).await;
        open.set(open.get() - 1);
    };
    let acting =
        stream::poll_fn(|context| begun.poll_recv(context)).for_each_concurrent(STORIES_AT_ONCE, &act_out);
    let phases = async {
        tokio::join!(rounds, acting);
        quiet::run(&sim, busy..stories.len(), &act_out).await;
    };
    tokio::select! {
        () = phases => {}
        () = standstill(async || open.get()) => {}
        never = &mut reading => match never {},
    }
    let undelivered = async || {
        let owed = fleet.app.count("deliveries WHERE due_at IS NOT NULL OR position IS NOT NULL").await;
        (owed as usize).saturating_sub(feed.events.get())
    };
    tokio::select! {
        () = async { while undelivered().await > 0 { sleep(ROUND / 4).await } } => {}
        () = standstill(undelivered) => {}
        never = &mut reading => match never {},
    }

    let audit = Audit::of(&stories, &callers, &feed, &sim);
    println!("seed {seed}, {faults} faults, {} s: {audit}", started.elapsed().as_secs());
    // Otherwise a failure would print the end of every replica's log.
    drop(fleet);
    audit.assert_clean();
    assert_eq!(open.get(), 0, "some stories did not come to their end");
}

/// Stories with at least this many pieces in all. Those after the first `closing` pieces are short.
fn draw_stories(pieces: usize, closing: usize, rng: &mut StdRng) -> Vec<Story> {
    let (mut stories, mut drawn) = (Vec::new(), 0);
    while drawn < pieces {
        let first_cfa = drawn / (PIECES_PER_CFA * CFAS_AT_ONCE) * CFAS_AT_ONCE;
        let story = Story::draw(first_cfa + rng.random_range(0..CFAS_AT_ONCE), drawn >= closing, rng);
        drawn += story.pieces.len();
        stories.push(story);
    }
    stories
}

/// Begins half of the stories at once, to fill the lanes, and spreads the rest over a round.
async fn begin_stories(indexes: std::ops::Range<usize>, begin: &mpsc::Sender<usize>, callers: &Callers) {
    let (start, half) = (Instant::now(), indexes.len().div_ceil(2));
    for (position, index) in indexes.enumerate() {
        sleep_until(start + ROUND * position.saturating_sub(half) as u32 / half as u32).await;
        begin.send(index).await.unwrap();
    }
    callers.permits.wait_for_submits().await;
}

/// Returns once the count has stopped falling.
async fn standstill(count: impl AsyncFn() -> usize) {
    let (mut least, mut fell_at) = (usize::MAX, Instant::now());
    while fell_at.elapsed() < STANDSTILL {
        sleep(ROUND).await;
        let now = count().await;
        if now < least {
            (least, fell_at) = (now, Instant::now());
        }
    }
}
