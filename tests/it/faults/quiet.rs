//! The last phase: one job comes every few seconds, and an outage begins between two of them.

use std::time::Duration;

use futures_util::future::join_all;
use opco_relay::simulator::Simulator;
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::opcos::{LAGGING, NO_INVOICE_LIST};
use super::story::{Plot, Story};
use crate::support::*;

const GAP: Duration = Duration::from_secs(3);

/// The first comes before the outage, and the others during it.
pub fn stories(rng: &mut StdRng) -> [Story; 5] {
    [
        (NO_INVOICE_LIST, Plot::Facture),
        (NO_INVOICE_LIST, Plot::Facture),
        (LAGGING, Plot::Dossier),
        (NO_INVOICE_LIST, Plot::Composite),
        (NO_INVOICE_LIST, Plot::Facture),
    ]
    .map(|(opco, plot)| Story::quiet(opco, plot, rng))
}

/// `act_out` takes the index of a story, and returns once its jobs have ended.
pub async fn run(sim: &Simulator, mut indexes: std::ops::Range<usize>, act_out: impl AsyncFn(usize)) {
    // Earlier faults may have left rules that no call has met yet.
    sim.release_all();
    act_out(indexes.next().unwrap()).await;
    // A 502 leaves in doubt any write that meets it.
    let outage = sim.add_rule(Rule::any().fail(502));
    let end = async {
        sleep(GAP * (indexes.len() as u32 + 1)).await;
        sim.release(outage);
    };
    let jobs = indexes.clone().zip(1..).map(async |(index, position)| {
        sleep(GAP * position).await;
        act_out(index).await;
    });
    tokio::join!(join_all(jobs), end);
    assert!(!sim.calls(|call| call.rule == Some(outage)).is_empty(), "no call met the outage");
}
