//! Jobs that only read, to look a call up or to get a DECA number, also outlast a fault.

use opco_relay::simulator::Settings;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    ExpiredKey(u16),
    Page(u16),
}

/// An OPCO for each fault, so that one relay meets them all at once.
const FAULTS: [(&str, Fault); 6] = [
    (OPCO, Fault::ExpiredKey(403)),
    ("akto", Fault::ExpiredKey(401)),
    ("opco-2i", Fault::Page(200)),
    ("constructys", Fault::Page(302)),
    ("atlas", Fault::Page(403)),
    ("ocapiat", Fault::Page(404)),
];

fn setup() -> Setup {
    Setup::new().opcos(FAULTS.map(|(opco, _)| opco))
}

impl Fault {
    fn begin(self, opco: &mut Settings, key: &str) {
        match self {
            Self::ExpiredKey(status) => {
                (opco.refused_keys, opco.refused_key_status) = (vec![key.into()], status)
            }
            Self::Page(status) => opco.maintenance_page = Some(status),
        }
    }

    /// Lets the job's reads meet the fault for longer than its attempts would last.
    async fn outlast(self, app: &App, cfa: &Cfa, id: &str) {
        app.sim.configure(cfa.opco, |opco| self.begin(opco, &cfa.key));
        tokio::select! {
            () = outlive_three_attempts(app, cfa.opco) => {}
            job = cfa.ended(id) => panic!("the job ended during {self:?}: {job}"),
        }
        app.sim.configure(cfa.opco, |opco| *opco = Settings::default());
    }
}

#[tokio::test]
async fn a_look_up_survives_an_expired_key_and_a_maintenance_page() {
    let app = setup().set("jobs.settle", "300ms").start().await;
    join_all(FAULTS.map(async |(opco, fault)| {
        let cfa = served_cfa(&app, opco).await;
        // The lag keeps the look-up from ending before the fault begins.
        app.sim.configure(opco, |opco| opco.read_lag = Duration::from_hours(1));
        app.sim.add_rule(Rule::writes().opco(opco).times(1).store_first().drop_connection());
        let ids = submit_many(&cfa, Kind::Dossier, 1).await;
        all_wait_for(&cfa, &ids, "lookup").await;
        fault.outlast(&app, &cfa, &ids[0]).await;

        let job = cfa.completed(&ids[0]).await;
        let [dossier] = &app.sim.dossiers(opco)[..] else { panic!("not one dossier after {fault:?}") };
        assert_eq!(job["result"]["numeroInterne"], dossier.numero_interne);
    }))
    .await;
}

#[tokio::test]
async fn a_deca_wait_survives_an_expired_key_and_a_maintenance_page() {
    let app = setup().set("jobs.deca_poll", "300ms").start().await;
    join_all(FAULTS.map(async |(opco, fault)| {
        let cfa = app.cfa().at(opco);
        app.sim.configure(opco, |opco| opco.withhold_deca = true);
        let ids = [cfa.submit(&Sample::composite(&[Kind::Facture])).await];
        all_wait_for(&cfa, &ids, "deca-number").await;
        fault.outlast(&app, &cfa, &ids[0]).await;

        app.sim.assign_deca_numbers(opco);
        cfa.completed(&ids[0]).await;
        assert_eq!((app.sim.dossiers(opco).len(), app.sim.invoices(opco).len()), (1, 1), "{fault:?}");
    }))
    .await;
}
