"""The callers, the approver and the operator. They use the API, and whichever server answers."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress

import httpx

from benchmarks.chaos.shop import TIMEOUT

PATIENCE = 6  # for one request; a frozen server never answers


class People:
    def __init__(self, shop, urls, tokens):
        self.shop, self.urls, self.tokens = shop, urls, tokens
        self.accepted = {}  # the run id of each order
        self.counts, self.surprises = Counter(), []
        self.gone_home = threading.Event()
        self._own = threading.local()
        self._first_seen = {}
        self._silent = set()

    def watch(self, url):
        """As a load balancer does: a server that fails gets no traffic until it is healthy."""
        while not self.gone_home.wait(0.2):
            if url in self._silent:
                with suppress(httpx.TransportError):
                    httpx.get(f"{url}/health", trust_env=False, verify=False)
                    self._silent.discard(url)

    def ask(self, who, path, body=None, key=None, expect=(200,), **query):
        """Repeats the request until a server answers it. None if the run is over first."""
        if not hasattr(self._own, "http"):
            self._own.http = httpx.Client(timeout=PATIENCE, trust_env=False, verify=False)
        headers = {"Authorization": f"Bearer {self.tokens[who]}"}
        headers |= {"Idempotency-Key": key} if key else {}
        while not self.gone_home.is_set():
            if not (up := [url for url in self.urls if url not in self._silent]):
                time.sleep(0.2)
                continue
            server = random.choice(up)
            method, url = "GET" if body is None else "POST", f"{server}/api/v1{path}"
            try:
                reply = self._own.http.request(
                    method, url, json=body, headers=headers, params=query
                )
            except httpx.TransportError:
                self._silent.add(server)
                self.counts["requests repeated for want of an answer"] += 1
            else:
                if reply.status_code in expect:
                    return reply
                self.counts[f"requests repeated after a {reply.status_code}"] += 1
                if reply.status_code not in (429, 503):
                    self.surprises.append(f"{reply.status_code} from {method} {path}")
                time.sleep(0.5)
        return None

    def everything(self, path, **query):
        found = []
        while reply := self.ask("audrey", path, limit=200, **query):
            page = reply.json()
            found += page["items"]
            if not page["next"]:
                break
            query["cursor"] = page["next"]
        return found

    def request_refund(self, order, wait):
        """A caller who waits gets a local start. The other runs travel through the broker."""
        path, body = f"/agents/by_{order.pay}/invoke", {"input": {"order": order.id}}
        if reply := self.ask("carl", path, body, order.id, (200, 202, 424), wait=wait):
            self.accepted[order.id] = reply.json()["run_id"]

    def approvals(self):
        return self.everything("/approvals", status="pending")

    def decide(self, approval):
        order = self.shop.orders[approval["input"]["order"]]
        order.approved = order.deserved
        body = {"decision": "approve" if order.deserved else "reject", "comment": "Looked at it."}
        self.ask("fiona", f"/approvals/{approval['id']}/decision", body, expect=(200, 409))

    def attention(self):
        return self.everything("/attention")

    def attend(self, item):
        run = f"/runs/{item['run_id']}"
        if item["reason"] == "parked":
            self._act(f"{run}/retry", {}, "parked runs retried")
        for call in item["calls"]:
            which = {"address": call["address"], "attempt": call["attempt"]}
            seen = self._first_seen.setdefault((run, *which.values()), time.monotonic())
            # Judged before the look: "it isn't there" holds only once it can no longer be sent.
            too_late_to_send = time.monotonic() > seen + TIMEOUT
            if output := self.shop.done.get(call["key"]):
                body = {"happened": True, "output": output, **which}
                self._act(f"{run}/settle", body, "writes settled as done")
            elif too_late_to_send:
                body = {"happened": False, **which}
                self._act(f"{run}/settle", body, "writes settled as not done")

    def _act(self, path, body, what):
        reply = self.ask("olivia", path, body, expect=(200, 409))
        self.counts[what] += bool(reply and reply.status_code == 200)
