"""Reads, references, receipts, feeds and erasure."""

import json
import unittest
import uuid

import stack

from opcorelay import (
    DossierView,
    EraseContractRequest,
    GetDossierRequest,
    ListDossiersRequest,
    ListFacturesRequest,
    ListJobsRequest,
    RefusedError,
    Relay,
    SubmitJobRequest,
)


def job_id_of(event):
    return json.loads(event.body_json)["data"]["jobId"]


class RecordsTest(unittest.TestCase):
    def setUp(self):
        self.key = str(uuid.uuid4())
        self.relay = self.enterContext(Relay(stack.URL, api_key=self.key))

    def seed(self, kind, count):
        return stack.simulator("POST", f"akto/{kind}", {"apiKey": self.key, "count": count})

    def deliver(self, kind="dossier", **fields):
        request = SubmitJobRequest(opco_id="akto", **{kind: stack.sample(kind)}, **fields)
        return self.relay.wait(self.relay.submit(request).job_id)

    def test_a_list_goes_through_its_pages_though_one_fails(self):
        seeded = self.seed("dossiers", 5)
        request = ListDossiersRequest(opco_id="akto", view=DossierView.DOSSIER_VIEW_FULL, page_size=2)
        dossiers = self.relay.list_dossiers(request)
        seen = [next(dossiers)]
        rule = {"apiKey": self.key, "path": "/v1/dossiers/liste", "times": 1}
        failure = stack.simulator("POST", "rules", {**rule, "action": {"answer": {"status": 503}}})["id"]
        seen.extend(dossiers)
        self.assertCountEqual([json.loads(one.json)["cerfa"]["numeroInterne"] for one in seen], seeded)
        self.assertIn(failure, [call["rule"] for call in stack.simulator("GET", f"calls?apiKey={self.key}")])
        self.assertEqual(request.page_token, "")

    def test_a_dossier_has_its_instalments_and_invoices_are_listed(self):
        (numero,), invoices = self.seed("dossiers", 1), self.seed("factures", 3)
        stack.simulator("POST", f"akto/dossiers/{numero}/engage")
        dossier = self.relay.dossier(GetDossierRequest(opco_id="akto", numero=numero))
        self.assertEqual([echeance.codification for echeance in dossier.echeances], ["1", "2", "3", "99"])
        listed = self.relay.list_factures(ListFacturesRequest(opco_id="akto", page_size=2))
        self.assertCountEqual([facture.numero_interne_facture for facture in listed], invoices)

    def test_a_reference_finds_its_jobs_and_a_receipt_has_their_digests(self):
        dossier, facture = self.deliver(reference="C-42"), self.deliver("facture", reference="C-42")
        self.deliver("document", reference="C-43")
        found = self.relay.list_jobs(ListJobsRequest(reference="C-42", page_size=1))
        self.assertEqual([job.job_id for job in found], [facture.job_id, dossier.job_id])
        (sent,) = stack.simulator("GET", f"calls?path=/v1/factures&apiKey={self.key}")
        (call,) = self.relay.receipt(facture.job_id).calls
        self.assertEqual((call.json_sha256, call.file_sha256), (sent["jsonSha256"], sent["file"]["sha256"]))

    def test_a_feed_goes_on_across_a_restart_and_from_a_cursor(self):
        feed_id = self.relay.create_feed(["job.completed"]).feed_id
        events = self.relay.follow(feed_id)
        first_job, first = self.deliver(), next(events)
        stack.restart()
        second_job, second = self.deliver("facture"), next(events)
        self.assertEqual([job_id_of(first), job_id_of(second)], [first_job.job_id, second_job.job_id])
        self.assertEqual(list(self.relay.follow(feed_id, after=first.cursor, wait=False)), [second])

    def test_a_feed_for_all_tenants_names_each_tenant(self):
        vendor = self.enterContext(Relay(stack.URL, all_tenants_token=stack.ALL_TENANTS_TOKEN))
        feed_id = vendor.create_feed(["job.completed"]).feed_id
        job_id = self.deliver().job_id
        (event,) = (event for event in vendor.follow(feed_id, wait=False) if job_id_of(event) == job_id)
        self.assertEqual(event.tenant_id, self.relay.tenant().tenant_id)

    def test_a_contract_and_then_its_tenant_are_erased(self):
        self.relay.name_tenant("CFA Brévane")
        erased, kept = self.deliver(reference="C-42"), self.deliver("document", reference="C-43")
        self.assertEqual(self.relay.erase_contract(EraseContractRequest(reference="C-42")).erased.jobs, 1)
        self.assertRaises(RefusedError, self.relay.receipt, erased.job_id)
        self.assertEqual(self.relay.receipt(kept.job_id).reference, "C-43")
        self.assertEqual(self.relay.tenant().name, "CFA Brévane")
        self.assertEqual(self.relay.delete_tenant().jobs, 1)
        self.assertEqual(self.relay.tenant().name, "")
