//! How many reads an import and a look-up cost, by the simulator's count.

use std::collections::HashSet;

use super::*;

const HISTORY: usize = 20_000;

#[tokio::test]
async fn importing_2000_dossiers_whole_takes_at_most_90_reads_on_any_replicas() {
    let app = setup().replicas(2).start().await;
    for (opco, size, cost) in [(OPCO, 0, 68), (V2, 100, 87)] {
        let cfa = app.cfa().at(opco);
        let held = seed(&app, &cfa, 2_000);
        let cfas = [cfa.clone(), cfa.via(&app.replicas[1])];
        let imported = all_pages(&cfas, &format!("dossiers?view=full&pageSize={size}")).await;
        assert_eq!(numbers(&imported), held);
        assert!(imported.iter().all(|one| one["dossier"]["cerfa"]["numeroInterne"] == one["numeroInterne"]));
        assert_eq!(reads_by(&app, &cfa), cost);
    }
}

#[tokio::test]
async fn an_import_ten_times_as_large_is_not_held_in_memory() {
    let app = setup().start().await;
    let import = async |count| {
        let cfa = app.cfa().at(V2);
        seed(&app, &cfa, count);
        let view = proto::DossierView::Full.into();
        let request = proto::StreamDossiersRequest { opco_id: V2.into(), view, ..Default::default() };
        let (mut pages, mut bytes) = (client(&cfa).stream_dossiers(request).await.unwrap().into_inner(), 0);
        while let Some(page) = in_time("a page", pages.message()).await.unwrap() {
            bytes += page.dossiers.iter().map(|dossier| dossier.json().len() as i64).sum::<i64>();
        }
        (bytes >> 10, app.replicas[0].memory_kib("VmHWM:"))
    };
    let ((_, small_peak), (imported, large_peak)) = (import(HISTORY / 10).await, import(HISTORY).await);
    println!("peak: {small_peak} KiB, then {large_peak} KiB after {imported} KiB of dossiers");
    assert!(large_peak - small_peak < imported / 4);
}

#[tokio::test]
async fn a_look_up_in_a_long_v1_history_reads_each_dossier_once_at_most() {
    let app = setup().set("jobs.settle", "50ms").set("jobs.absent_after", "0s").start().await;
    // The reads that it takes to deliver a dossier whose first call meets `loss`.
    let reads_after = async |cfa: &Cfa, loss: Rule, writes: usize| {
        let (before, sample) = (reads_by(&app, cfa), Sample::dossier());
        app.sim.add_rule(loss);
        cfa.deliver(&sample).await;
        assert_eq!(app.writes_of(&sample).len(), writes);
        reads_by(&app, cfa) - before
    };
    let cfa = app.cfa();
    seed(&app, &cfa, HISTORY);
    let arrived = reads_after(&cfa, lost_reply(&cfa), 1).await;
    assert!(arrived <= 10, "{arrived}");

    // Only a history that no listing had shown before the call has to be read whole.
    let (cfa, history) = (app.cfa(), HISTORY / 10);
    seed(&app, &cfa, history);
    let first_absence = reads_after(&cfa, lost_request(&cfa), 2).await;
    let second_absence = reads_after(&cfa, lost_request(&cfa), 2).await;
    assert!(
        first_absence <= history / 30 + 10 && second_absence <= 10,
        "{first_absence}, then {second_absence}"
    );

    let calls = app.sim.calls(|call| call.path == WHOLE_DOSSIERS && call.api_key == cfa.key);
    let asked = Vec::from_iter(calls.iter().flat_map(|call| call.query["numerosInternes"].split(',')));
    assert_eq!((asked.len(), HashSet::<_>::from_iter(&asked).len()), (history, history));
}
