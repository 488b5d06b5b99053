import json
import socket
import unittest
import uuid
from concurrent.futures import ThreadPoolExecutor

import stack

from opcorelay import (
    Composite,
    JobError,
    JobState,
    OutcomeUnknownError,
    Paperwork,
    RefusedError,
    Relay,
    SubmitJobRequest,
    UnavailableError,
)
from opcorelay.v1.job_service_pb2 import RESOLUTION_ABANDON, RESOLUTION_RESEND, ResolveJobRequest


def request(**fields):
    return SubmitJobRequest(opco_id="opco-ep", **fields)


class RelayTest(unittest.TestCase):
    def setUp(self):
        self.key = str(uuid.uuid4())
        self.relay = self.enterContext(Relay(stack.URL, api_key=f"{self.key}\n"))

    def rule(self, **fields):
        return stack.simulator("POST", "rules", {"method": "POST", "apiKey": self.key, **fields})["id"]

    def test_a_composite_is_watched_to_its_end_across_a_restart(self):
        held = self.rule(path="/v1/conventions", hold=True)
        parts = {name: stack.sample(name) for name in ["dossier", "convention", "facture", "certificat"]}
        job_id = self.relay.submit(request(composite=Composite(**parts))).job_id
        changes = self.relay.watch(job_id, after_revision=0, timeout=stack.DEADLINE)
        seen = [next(changes)]

        stack.await_write(self.key, "/v1/conventions")
        stack.restart()
        stack.simulator("DELETE", f"rules/{held}")
        seen.extend(changes)

        self.assertEqual([job.revision for job in seen], list(range(1, len(seen) + 1)))
        self.assertEqual((seen[-1].state, seen[-1].progress.completed), (JobState.JOB_STATE_COMPLETED, 4))
        sent = [path for path in stack.writes(self.key) if path != "/v1/conventions"]
        self.assertEqual(sent, ["/v1/dossiers", "/v1/factures", "/v1/documents"])
        self.assertIn("numeroInterne", json.loads(self.relay.wait(job_id).result_json))

    def test_a_submit_whose_reply_is_lost_makes_one_job(self):
        proxy = stack.LossyProxy()
        with Relay(proxy.url, api_key=self.key) as relay, ThreadPoolExecutor() as pool:
            receipt = pool.submit(relay.submit, request(dossier=stack.sample("dossier")))
            stack.await_write(self.key, "/v1/dossiers")
            proxy.cut()
            self.assertTrue(receipt.result(stack.DEADLINE).duplicate)
        self.relay.wait(receipt.result().job_id)
        self.assertEqual(stack.writes(self.key), ["/v1/dossiers"])

    def test_a_refusal_names_its_code_and_paths(self):
        with self.assertRaises(RefusedError) as refused:
            self.relay.submit(request(dossier=Paperwork(json="{}")))
        self.assertEqual(refused.exception.code, "VALIDATION_ERROR")
        self.assertEqual([fault.path for fault in refused.exception.details], ["cerfa"])
        with self.assertRaises(RefusedError) as refused:
            self.relay.wait(str(uuid.uuid4()))
        self.assertEqual(refused.exception.code, "NOT_FOUND")

    def test_a_rejected_job_raises_with_the_job(self):
        self.rule(action={"answer": {"status": 400}})
        job_id = self.relay.submit(request(dossier=stack.sample("dossier"))).job_id
        with self.assertRaises(JobError) as failed:
            self.relay.wait(job_id)
        self.assertEqual((failed.exception.code, failed.exception.job.job_id), ("OPCO_REJECTED", job_id))

    def test_an_unknown_outcome_has_its_own_error_and_can_be_resolved(self):
        self.rule(action="drop", times=1)
        job_id = self.relay.submit(request(facture=stack.sample("facture"))).job_id
        self.assertRaises(OutcomeUnknownError, self.relay.wait, job_id)
        resend = ResolveJobRequest(job_id=job_id, resolution=RESOLUTION_RESEND)
        self.relay.call(self.relay.jobs.ResolveJob, resend)
        self.assertEqual(self.relay.wait(job_id).state, JobState.JOB_STATE_COMPLETED)

    def test_a_job_is_abandoned_only_at_the_revision_that_was_checked(self):
        self.rule(action="drop", times=1)
        job_id = self.relay.submit(request(facture=stack.sample("facture"))).job_id
        with self.assertRaises(OutcomeUnknownError) as unknown:
            self.relay.wait(job_id)
        revision = unknown.exception.job.revision

        def abandon(revision):
            decision = ResolveJobRequest(
                job_id=job_id, resolution=RESOLUTION_ABANDON, note="billed on paper", revision=revision
            )
            return self.relay.call(self.relay.jobs.ResolveJob, decision).job

        with self.assertRaises(RefusedError) as stale:
            abandon(revision - 1)
        self.assertEqual(stale.exception.code, "CONFLICT")
        job = abandon(revision)
        self.assertEqual((job.state, job.note), (JobState.JOB_STATE_CANCELLED, "billed on paper"))

    def test_the_same_paperwork_is_sent_again_only_when_allowed(self):
        def submit(**fields):
            return self.relay.submit(request(dossier=stack.sample("dossier"), **fields))

        first = self.relay.wait(submit(idempotency_key="contract-42").job_id)
        repeat = submit(idempotency_key="contract-42")
        self.assertEqual((repeat.duplicate, repeat.job_state), (True, JobState.JOB_STATE_COMPLETED))
        self.assertEqual(self.relay.wait(submit().job_id).duplicate_of, first.job_id)
        self.assertEqual(stack.writes(self.key), ["/v1/dossiers"])
        self.relay.wait(submit(allow_duplicate=True).job_id)
        self.assertEqual(stack.writes(self.key), ["/v1/dossiers"] * 2)

    def test_a_wait_times_out_and_the_job_carries_on(self):
        held = self.rule(hold=True)
        job_id = self.relay.submit(request(dossier=stack.sample("dossier"))).job_id
        self.assertRaises(TimeoutError, self.relay.wait, job_id, timeout=0.2)
        stack.simulator("DELETE", f"rules/{held}")
        self.assertEqual(self.relay.wait(job_id).state, JobState.JOB_STATE_COMPLETED)

    def test_giving_up_hands_back_the_key_that_was_used(self):
        unheard = self.enterContext(socket.socket())
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with (
            Relay(url, api_key=self.key, retry_for=0.3) as relay,
            self.assertRaises(UnavailableError) as away,
        ):
            relay.submit(request(idempotency_key="contract-42"))
        self.assertEqual(away.exception.idempotency_key, "contract-42")
