"""Runs Schemathesis, and steers its requests to a real OPCO and real jobs, so that they get past a 404."""

import collections
import itertools
import json
import os
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests
import schemathesis
from schemathesis.cli import schemathesis as command

STACK = json.loads(Path(os.environ["RELAY_MANIFEST"]).read_text())
SERVICE = f"http://{STACK['http']}"
KEY = {"X-API-KEY": "key-of-the-contract-test"}
# A tenant of its own, since generated webhooks soon fill a tenant's limit.
HOOK_KEY = {"X-API-KEY": "key-with-a-webhook"}
# It takes every kind of paperwork and answers every read, so no 501 is due.
OPCO = "akto"
# The service takes more than /doc describes, and refuses paperwork for more than its shape. So the
# checks on which requests should pass are left out.
OPTIONS = """
    --checks not_a_server_error,status_code_conformance,content_type_conformance
    --checks response_headers_conformance,response_schema_conformance
    --phases examples,coverage,fuzzing --seed 1 --max-examples 25 --generation-database none
    --generation-with-security-parameters false --max-redirects 0 --suppress-health-check all --warnings off
"""
DOC = requests.get(f"{SERVICE}/doc").json()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
threading.Thread(target=receiver.serve_forever, daemon=True).start()
RECEIVER = f"http://127.0.0.1:{receiver.server_port}/"


def example(name):
    return DOC["components"]["examples"][name]["value"]


def seed(opco, route, name, until, **rule):
    """Submits one of /doc's own examples, which meets `rule` at the OPCO."""
    if rule:
        rule = {"opco": opco, "method": "POST", "times": 1, **rule}
        requests.post(f"{STACK['simulator_url']}/_sim/rules", json=rule).raise_for_status()
    accepted = requests.post(f"{SERVICE}/{opco}/{route}", json=example(name), headers=KEY)
    assert accepted.status_code == 202, accepted.text
    deadline = time.monotonic() + 60
    while True:
        job = requests.get(SERVICE + accepted.json()["statusUrl"], headers=KEY).json()
        if until in (job["status"], job["wait"] and job["wait"]["reason"]):
            return {"opcoId": opco, "jobId": job["jobId"]}
        assert time.monotonic() < deadline, job
        time.sleep(0.02)


def new_feed(key):
    return requests.post(f"{SERVICE}/feeds", json={"events": ["*"]}, headers=key).json()["id"]


# It comes first, so that it has the events of the jobs below.
feed = new_feed(KEY)
# The composite has the same dossier, which is not sent again once it is delivered.
rejected = seed(OPCO, "dossiers", "Dossier", "failed", action={"answer": {"status": 400}})
completed = seed(OPCO, "dossiers/complet", "Composite", "completed")
duplicate = seed(OPCO, "dossiers", "Dossier", "completed")
in_doubt = seed("opco-ep", "factures", "Facture", "failed", action="drop")
waiting = seed(
    OPCO,
    "documents",
    "Document",
    "retry",
    action={"answer": {"status": 503}},
    headers={"Retry-After": "3600"},
)


def new_hook():
    hook = {"url": RECEIVER, "events": ["job.completed"]}
    return requests.post(f"{SERVICE}/webhooks", json=hook, headers=HOOK_KEY).json()["id"]


hook = new_hook()
delivery = requests.post(f"{SERVICE}/webhooks/{hook}/test", headers=HOOK_KEY).json()["id"]
HOOKS = collections.defaultdict(
    lambda: itertools.cycle([{"webhookId": hook, "deliveryId": delivery}] * 4 + [{}])
)
# A hook of its own, since one that is disabled refuses tests and redeliveries.
HOOKS["PATCH /webhooks/{webhookId}"] = itertools.cycle([{"webhookId": new_hook()}] * 4 + [{}])
HOOKS["DELETE /webhooks/{webhookId}"] = (
    {"webhookId": new_hook()} if real else {} for real in itertools.cycle([True, False])
)
FEEDS = collections.defaultdict(lambda: itertools.cycle([{"feedId": feed}] * 4 + [{}]))
FEEDS["DELETE /feeds/{feedId}"] = (
    {"feedId": new_feed(HOOK_KEY)} if real else {} for real in itertools.cycle([True, False])
)
# It is engaged, so that it has instalments.
numero = requests.get(f"{SERVICE}/{OPCO}/dossiers", headers=KEY).json()["dossiers"][0]["numeroInterne"]
requests.post(f"{STACK['simulator_url']}/_sim/{OPCO}/dossiers/{numero}/engage").raise_for_status()
DOSSIERS = itertools.cycle([{"numero": numero}, {}])
# `{}` leaves the generated id. A stream on the waiting job would never end.
JOBS = collections.defaultdict(
    lambda: itertools.cycle([completed, waiting, rejected, in_doubt, duplicate, {}])
)
JOBS["GET /{opcoId}/jobs/{jobId}/events"] = itertools.cycle([completed, rejected, {}])
JOBS["POST /{opcoId}/jobs/{jobId}/resolve"] = itertools.cycle([in_doubt, in_doubt, in_doubt, completed, {}])
RESUMES = itertools.cycle([""] * 7 + [rejected["jobId"], completed["jobId"], None])
OPCOS = collections.defaultdict(lambda: itertools.cycle([OPCO] * 9 + ["no-such-opco"]))
DESTRUCTIVE = ("POST /tenant/key", "DELETE /tenant", "POST /erasures")
statuses = collections.defaultdict(collections.Counter)


@schemathesis.hook
def before_call(_context, case, _kwargs):
    label, path = case.operation.label, case.operation.path
    if "{opcoId}" in path:
        case.path_parameters["opcoId"] = next(OPCOS[label])
    elif case.operation.definition.raw["operationId"].endswith("ByQuery"):
        case.query = {**(case.query or {}), "opcoId": next(OPCOS[label])}
    # An id that names no job is refused before the body is read.
    if isinstance(case.query, dict) and "resumes" in case.query and (resumes := next(RESUMES)) is not None:
        case.query["resumes"] = resumes
    if "{jobId}" in path:
        case.path_parameters.update(next(JOBS[label]))
    if "{numero}" in path:
        case.path_parameters.update(next(DOSSIERS))
    case.headers.update(spare_key() if label in DESTRUCTIVE else KEY)
    if "{feedId}" in path:
        case.path_parameters.update(next(FEEDS[label]))
    if label == "DELETE /feeds/{feedId}":
        case.headers.update(HOOK_KEY)
    if label in ("GET /{opcoId}/poll", "DELETE /{opcoId}/poll"):
        requests.put(f"{SERVICE}/{OPCO}/poll", json={"interval": 3600}, headers=KEY).raise_for_status()
    if "{webhookId}" in path:
        case.headers.update(HOOK_KEY)
        case.path_parameters.update(next(HOOKS[label]))
    if path.startswith("/webhooks"):
        case.body = aimed_at_the_receiver(case.body)


def spare_key():
    """A tenant with one job, for a request that would take away the key or the jobs that the others use."""
    key = {"X-API-KEY": str(uuid.uuid4())}
    requests.post(f"{SERVICE}/{OPCO}/documents", json=example("Document"), headers=key).raise_for_status()
    return key


def aimed_at_the_receiver(body):
    """The service must never resolve or call a generated host, in whatever shape of body it stands."""
    if isinstance(body, dict):
        return {**body, "url": RECEIVER} if "url" in body else body
    return type(body)() if isinstance(body, list | str | bytes) else body


@schemathesis.hook
def after_call(_context, case, response):
    statuses[case.operation.label][response.status_code] += 1


def main():
    schemathesis.openapi.from_dict(DOC).validate()
    try:
        command(
            [
                "--config-file",
                str(Path(__file__).with_name("schemathesis.toml")),
                "run",
                f"{SERVICE}/doc",
                *OPTIONS.split(),
                *sys.argv[1:],
            ]
        )
    except SystemExit as ended:
        if ended.code:
            raise

    for label, seen in sorted(statuses.items()):
        print(f"{label:50}", *(f"{status}:{count}" for status, count in sorted(seen.items())))
    labels = [f"{method.upper()} {path}" for path, methods in DOC["paths"].items() for method in methods]
    # Schemathesis leaves out the route that it got the document from.
    refused = [label for label in labels if label != "GET /doc" and min(statuses[label], default=400) >= 300]
    assert not refused, f"no success was seen, and so none was checked: {refused}"


main()
