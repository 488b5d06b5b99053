//! Holds each piece of paperwork, and what the relay said of it, against what the OPCOs stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use opco_relay::simulator::Simulator;

use super::account::KEYLESS_PRIORITY;
use super::callers::{AcceptedJob, Callers, PieceId, error_code, has_lost_every_call};
use super::feed::FeedReader;
use super::fleet::REPLICAS;
use super::inbox::{Webhook, WebhooksByJob};
use super::opcos::{NO_INVOICE_LIST, cuts_surname};
use super::person::failed_step;
use super::records::{Records, number_field, steps_of};
use super::story::{Piece, Story};
use crate::support::*;

const EXAMPLES_SHOWN: usize = 3;

/// A broken promise.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Breach {
    /// The OPCO lacks a part of the piece, or one of its jobs never ended.
    Lost,
    /// A convention or a certificat counts only if it has more copies than its steps own up to.
    CreatedTwice,
    WrongNumber,
    /// A step made no call, as if the OPCO held what it did not.
    TakenForRepeat,
    /// A job failed, though the OPCO did not refuse it and its outcome could be known.
    Failed,
    UnknownOnQuietLane,
    /// No webhook showed a job as it ended, or a keyed job was made that no caller was told of.
    Misannounced,
    /// The same of the feed for all tenants, or it gave an event twice or out of order.
    WrongInFeed,
}

impl Breach {
    const NAMES: [(Self, &str); 8] = [
        (Self::Lost, "lost"),
        (Self::CreatedTwice, "created twice"),
        (Self::WrongNumber, "completed with another record's number"),
        (Self::TakenForRepeat, "taken for a repeat"),
        (Self::Failed, "failed"),
        (Self::UnknownOnQuietLane, "unknown on a quiet lane"),
        (Self::Misannounced, "misannounced"),
        (Self::WrongInFeed, "missed, repeated or out of order in the feed"),
    ];
}

#[derive(Default)]
pub struct Audit {
    /// A description of each piece or job that shows the breach.
    breaches: BTreeMap<Breach, Vec<String>>,
    counts: BTreeMap<String, usize>,
}

const PIECES: &str = "pieces of paperwork";
const RECOVERED: &str = "steps recovered by a look-up";
const FOUND_AS_REPEAT: &str = "steps completed as repeats";
const OUT_OF_ATTEMPTS: &str = "jobs that lost three calls to three faults";
const STREAMS: &str = "streams that the feed was read from";
const UNKNOWN: &str = "OUTCOME_UNKNOWN";

impl Audit {
    pub fn of(stories: &[Story], callers: &Callers, feed: &FeedReader, sim: &Simulator) -> Self {
        let (journal, records, mut audit) = (callers.journal.borrow(), Records::all(sim), Self::default());
        let mut jobs: HashMap<PieceId, Vec<&AcceptedJob>> = HashMap::new();
        journal.values().for_each(|job| jobs.entry(job.piece).or_default().push(job));
        for (index, story) in stories.iter().enumerate() {
            for (position, piece) in story.pieces.iter().enumerate() {
                audit.check_piece(
                    story,
                    piece,
                    &jobs.remove(&(index, position)).unwrap_or_default(),
                    &records,
                );
            }
        }
        audit
            .breaches
            .insert(Breach::Misannounced, Self::misannounced(&callers.inbox.by_job.lock(), &journal));
        audit.check_feed(feed, &journal);
        audit.count_writes_turned_away(sim);
        audit.count("jobs", journal.len());
        audit.count("API keys replaced", callers.replaced_api_keys());
        audit
    }

    fn count(&mut self, what: impl Into<String>, more: usize) {
        *self.counts.entry(what.into()).or_default() += more;
    }

    fn count_writes_turned_away(&mut self, sim: &Simulator) {
        for call in sim.calls(|call| call.is_write() && !call.stored) {
            if let Some(status) = call.status() {
                self.count(format!("writes turned away with {status}"), 1);
            }
        }
    }

    fn check_piece(&mut self, story: &Story, piece: &Piece, jobs: &[&AcceptedJob], records: &Records) {
        self.count(PIECES, 1);
        self.count(format!("{PIECES}: {:?}", story.plot), 1);
        if let Some(repeat) = piece.repeat {
            self.count("pieces repeated", 1);
            self.count("pieces repeated with no key", usize::from(!repeat.has_key));
            self.count(format!("pieces repeated: {:?}", repeat.when), 1);
        }
        let ends = Vec::from_iter(jobs.iter().filter_map(|job| job.end.as_ref()));
        let mut breaches = BTreeSet::from_iter((ends.len() < jobs.len()).then_some(Breach::Lost));
        for (position, name) in steps_of(&piece.sample).into_iter().enumerate() {
            let copies = records.copies(&piece.sample, name);
            let steps = Vec::from_iter(ends.iter().map(|job| &job["progress"]["steps"][position]));
            let field = number_field(name);
            let uncertain = steps.iter().map(|step| step["uncertainAttempts"].as_u64().unwrap() as usize);
            let most_copies = if field.is_some() { 1 } else { 1 + uncertain.sum::<usize>() };
            match copies.len() {
                0 => _ = breaches.insert(Breach::Lost),
                held if held > most_copies => _ = breaches.insert(Breach::CreatedTwice),
                held => self.count("extra copies of conventions and certificats, all owned up to", held - 1),
            }
            for step in steps.into_iter().filter(|step| step["status"] == "completed") {
                let is_ours =
                    |call: &Call| field.is_none_or(|field| step["result"][field] == call.created[field]);
                let made_no_call = step["attempts"] == 0;
                if !copies.iter().any(|call| is_ours(call)) {
                    breaches.extend(field.map(|_| Breach::WrongNumber));
                    breaches.extend(made_no_call.then_some(Breach::TakenForRepeat));
                }
                self.count(FOUND_AS_REPEAT, usize::from(!step["duplicateOf"].is_null()));
            }
        }
        for job in jobs {
            breaches.extend(self.check_job(story, piece, job, records));
        }
        for breach in breaches {
            let (Story { plot, opco, .. }, repeat) = (story, piece.repeat.map(|repeat| repeat.when));
            let unknown = Vec::from_iter(jobs.iter().flat_map(|job| &job.unknown_outcomes));
            let jobs = json!({ "accepted": jobs.len(), "ended": ends, "unknown": unknown });
            let description =
                format!("{} ({plot:?} at {opco}, repeat {repeat:?}): {jobs}", piece.sample.marker);
            self.breaches.entry(breach).or_default().push(description);
        }
    }

    /// Counts how the job ended, and judges its failures.
    fn check_job(
        &mut self,
        story: &Story,
        piece: &Piece,
        job: &AcceptedJob,
        records: &Records,
    ) -> Option<Breach> {
        let mut breach = None;
        for (unknown, has_arrived) in &job.unknown_outcomes {
            let cause = match (failed_step(unknown), story.opco) {
                _ if story.is_quiet => {
                    breach = Some(Breach::UnknownOnQuietLane);
                    "an outage on a quiet lane"
                }
                ("facture", NO_INVOICE_LIST) => "a facture with no list",
                _ if story.plot.has_old_record() => "an older lookalike",
                ("dossier", opco) if cuts_surname(opco, &piece.sample) => "a dossier whose name is cut",
                _ => {
                    breach = Some(Breach::Failed);
                    "no good cause"
                }
            };
            self.count(UNKNOWN, 1);
            self.count(format!("{UNKNOWN} for {cause}"), 1);
            self.count(
                format!("{UNKNOWN} settled as {}", if *has_arrived { "arrived" } else { "resend" }),
                1,
            );
        }
        let end = job.end.as_ref()?;
        let steps = end["progress"]["steps"].as_array().unwrap().iter();
        let is_by_person = |name: &Value| {
            job.unknown_outcomes.iter().any(|(job, arrived)| *arrived && name == failed_step(job))
        };
        let recovered = steps.filter(|step| step["recovered"] == true && step["attempts"] != 0);
        self.count(RECOVERED, recovered.filter(|step| !is_by_person(&step["name"])).count());

        let copies = || records.copies(&piece.sample, failed_step(end));
        match error_code(end) {
            "" if !job.is_flawed => breach,
            "OPCO_REJECTED" if job.is_flawed && failed_step(end) == "facture" => breach,
            _ if has_lost_every_call(end) => {
                self.count(OUT_OF_ATTEMPTS, 1);
                breach
            }
            "ALREADY_SENT" if copies().is_empty() => Some(Breach::TakenForRepeat),
            _ => Some(Breach::Failed),
        }
    }

    fn check_feed(&mut self, feed: &FeedReader, journal: &HashMap<String, AcceptedJob>) {
        self.breaches.insert(Breach::WrongInFeed, Self::wrong_in_feed(&feed.by_job.borrow(), journal));
        self.count("events read from the feed", feed.events.get());
        self.count(STREAMS, feed.streams.get());
    }

    fn wrong_in_feed(by_job: &WebhooksByJob, journal: &HashMap<String, AcceptedJob>) -> Vec<String> {
        let mut wrong = Self::misannounced(by_job, journal);
        for (id, events) in by_job {
            let shown = events.iter().map(|event| &event.body["data"]);
            let revisions =
                Vec::from_iter(shown.map(|job| (job["createdAt"].as_str(), job["revision"].as_u64())));
            wrong.extend(
                (!revisions.is_sorted_by(|a, b| a < b)).then(|| format!("{id} at revisions {revisions:?}")),
            );
        }
        wrong
    }

    /// A delivery may be repeated, but under one id, and it must show the job as its caller saw it end.
    fn misannounced(webhooks: &WebhooksByJob, journal: &HashMap<String, AcceptedJob>) -> Vec<String> {
        let mut wrong = Vec::new();
        for (id, job) in journal {
            let posts = webhooks.get(id).map_or(&[][..], Vec::as_slice);
            let Some(end) = &job.end else { continue };
            let ends = Vec::from_iter(job.unknown_outcomes.iter().map(|(job, _)| job).chain([end]));
            let is_announced = |end: &&Value| {
                let event = format!("job.{}", end["status"].as_str().unwrap());
                let posts =
                    posts.iter().filter(|post| post.body["event"] == event && post.body["data"] == **end);
                BTreeSet::from_iter(posts.map(|post| &post.id)).len() == 1
            };
            // A success that reaches a frozen replica can settle an unknown outcome before the caller polls.
            let was_overtaken = |shown: &Value| {
                error_code(shown) == UNKNOWN && shown["revision"].as_u64() < end["revision"].as_u64()
            };
            // A submit whose reply is lost may be repeated after retention has deleted its job, and get the same id.
            let had_the_same_id =
                |shown: &Value| shown["status"] == "completed" && shown["createdAt"] != end["createdAt"];
            let shown = Vec::from_iter(posts.iter().map(|post| &post.body["data"]));
            let is_true = |job: &&Value| ends.contains(job) || was_overtaken(job) || had_the_same_id(job);
            if !ends.iter().all(is_announced) || !shown.iter().all(is_true) {
                wrong.push(format!("{end} as {}", json!(shown)));
            }
        }
        let strays = webhooks
            .iter()
            .filter(|(id, _)| !journal.contains_key(*id))
            .map(|(_, posts)| &posts[0].body["data"]);
        wrong.extend(strays.filter(|job| job["priority"] != KEYLESS_PRIORITY).map(Value::to_string));
        wrong
    }

    fn cases(&self, breach: Breach) -> &[String] {
        self.breaches.get(&breach).map_or(&[], Vec::as_slice)
    }

    pub fn assert_clean(&self) {
        let examples = Breach::NAMES.into_iter().flat_map(|(breach, name)| {
            self.cases(breach).iter().take(EXAMPLES_SHOWN).map(move |case| format!("{name}: {case}\n"))
        });
        let examples = String::from_iter(examples);
        assert!(examples.is_empty(), "{examples}");
        let count = |what| self.counts.get(what).copied().unwrap_or_default();
        assert!(count(RECOVERED) > 0, "no look-up found a call in doubt");
        assert!(count(FOUND_AS_REPEAT) > 0, "no paperwork was repeated");
        assert!(count(STREAMS) > REPLICAS, "the feed's reader was hardly cut off");
        assert!(count(UNKNOWN) * 5 <= count(PIECES), "too much was left to a person");
        assert!(count(OUT_OF_ATTEMPTS) * 100 <= count(PIECES), "too many jobs ran out of attempts");
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let breaches = Breach::NAMES.map(|(breach, name)| format!("{} {name}", self.cases(breach).len()));
        writeln!(f, "{}", breaches.join(", "))?;
        self.counts.iter().try_for_each(|(what, count)| writeln!(f, "{count:>7} {what}"))
    }
}

#[test]
fn the_audit_sees_an_event_that_the_feed_missed_repeated_or_misplaced() {
    let unknown = json!({ "status": "failed", "revision": 3, "error": { "code": UNKNOWN } });
    let ends = [unknown.clone(), json!({ "status": "completed", "revision": 4 })];
    let job = AcceptedJob {
        piece: (0, 0),
        is_flawed: false,
        unknown_outcomes: vec![(unknown, true)],
        end: Some(ends[1].clone()),
    };
    let journal = HashMap::from([("job".to_owned(), job)]);
    let is_clean = |read: &[usize]| {
        let events = read.iter().map(|&index| {
            let event = format!("job.{}", ends[index]["status"].as_str().unwrap());
            Webhook { id: index.to_string(), body: json!({ "event": event, "data": ends[index] }) }
        });
        Audit::wrong_in_feed(&HashMap::from([("job".to_owned(), events.collect())]), &journal).is_empty()
    };
    assert!(is_clean(&[0, 1]));
    for read in [&[][..], &[0], &[1], &[1, 0], &[0, 1, 1]] {
        assert!(!is_clean(read), "{read:?}");
    }
}
