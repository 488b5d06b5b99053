//! Three OPCOs, each difficult in its own ways.

use std::time::Duration;

use opco_relay::simulator::{Gateway, NirDisplay, Simulator};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::support::*;

/// Its lists lag, and it folds names and masks NIRs.
pub const LAGGING: &str = "akto";
/// It refuses duplicates. It also cuts names and shows no NIR.
pub const STRICT: &str = "atlas";
/// It keeps UTC days, and cuts and folds names.
pub const NO_INVOICE_LIST: &str = "opco-ep";
pub const OPCOS: [&str; 3] = [LAGGING, STRICT, NO_INVOICE_LIST];

/// Outlasts the first two listings of a look-up.
pub const LAG: Duration = Duration::from_secs(4);
/// Every OPCO refuses a facture that has this IBAN.
pub const CLOSED_ACCOUNT: &str = "FR7699999000010000013131393";
pub const GATEWAYS: [Gateway; 3] = [Gateway::Varnish, Gateway::Envoy, Gateway::Cloudflare];
/// Leaves whole a sample's marker, with which each surname starts, and four more characters.
const NAME_LENGTH: usize = 18;

pub fn configure(sim: &Simulator) {
    sim.configure(LAGGING, |opco| {
        (opco.read_lag, opco.fold_names, opco.nir) = (LAG, true, NirDisplay::Masked);
    });
    sim.configure(STRICT, |opco| {
        (opco.refuse_duplicates, opco.nir) = (true, NirDisplay::Omitted);
        opco.max_name_length = Some(NAME_LENGTH);
    });
    sim.configure(NO_INVOICE_LIST, |opco| {
        (opco.utc_days, opco.fold_names, opco.max_name_length) = (true, true, Some(NAME_LENGTH));
    });
    sim.add_rule(Rule::post("/v1/factures").body_contains(CLOSED_ACCOUNT).fail(400));
    // Slow replies keep calls in flight when a fault comes. Calls that are not slowed are left for the
    // rules that are added later.
    sim.add_rule(Rule::writes().probability(0.3, 1).store_first().delay(Duration::from_millis(150)));
    sim.add_rule(Rule::writes().probability(0.2, 2).delay(Duration::from_millis(50)));
}

/// Whether the OPCO shows only a part of the apprentice's surname, so that no look-up can be sure.
pub fn cuts_surname(opco: &str, sample: &Sample) -> bool {
    let surname = sample.body.get("dossier").unwrap_or(&sample.body)["cerfa"]["apprenti"]["nom"].as_str();
    opco != LAGGING && surname.is_some_and(|surname| surname.chars().count() > NAME_LENGTH)
}

/// A rule that leaves one call without a usable reply, whether or not the OPCO stores it.
pub fn lost_reply(rng: &mut StdRng) -> Rule {
    let once = Rule::writes().times(1);
    let rule = match rng.random_range(0..3) {
        0 => once.drop_connection(),
        1 => once.fail(*[500, 502, 504].choose(rng).unwrap()),
        _ => once.gateway(*GATEWAYS.choose(rng).unwrap()),
    };
    if rng.random() { rule.store_first() } else { rule }
}
