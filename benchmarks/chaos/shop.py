"""The shop: its orders, the agent that refunds them, and the ledger of what it really did."""

import random
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tests.support.stub import HANG_UP, Answer, Stub

TIMEOUT = 8
APPROVAL_ABOVE = 100
DROPS = 0.02
SLOWEST_ANSWER = 0.2  # slow enough that every fault finds calls in flight


def _tool(path, level="WRITE", idempotent="true", more=""):
    return f"""
        tool:
          name: {path}
          auth_level: {level}
          sensitivity: PUBLIC
          idempotent: {idempotent}
          timeout: {TIMEOUT}s
          input_schema: {{order: string, value: any}}
          output_schema: {{id: string}}
          {more}
          http:
            method: POST
            url: "{{{{var.SHOP}}}}/{path}"
            json: {{order: "{{{{input.order}}}}", value: "{{{{input.value}}}}", run: "{{{{run.id}}}}"}}
        """


def _agent(pay):
    return f"""
        agent: {{name: by_{pay}, input_schema: {{order: string}}}}
        steps:
          - {{id: order, type: tool_call, tool: look_up, input: {{order: "{{{{input.order}}}}"}}}}
          - id: hold
            type: tool_call
            tool: hold
            input: {{order: "{{{{input.order}}}}", value: 1}}
            compensate:
              tool: release
              input: {{order: "{{{{input.order}}}}", value: "{{{{steps.hold.output.id}}}}"}}
          - id: pay
            type: tool_call
            tool: {pay}
            input: {{order: "{{{{input.order}}}}", value: "{{{{steps.order.output.amount}}}}"}}
        on_success:
          - {{id: paid, type: tool_call, tool: close, input: {{order: "{{{{input.order}}}}", value: paid}}}}
        on_failure:
          - {{id: unpaid, type: tool_call, tool: close, input: {{order: "{{{{input.order}}}}", value: unpaid}}}}
        """


_ASKS = f'approval: {{approvers: [finance], when: "{{{{input.value > {APPROVAL_ABOVE}}}}}"}}'
CONFIG = {
    "tools/look_up.yaml": """
        tool:
          name: look_up
          auth_level: READ_ONLY
          sensitivity: PUBLIC
          input_schema: {order: string}
          output_schema: {amount: integer}
          http: {url: "{{var.SHOP}}/look_up/{{input.order}}"}
        """,
    **{f"tools/{name}.yaml": _tool(name) for name in ("hold", "release", "close")},
    "tools/card.yaml": _tool("card", "WRITE_WITH_APPROVAL", more=_ASKS),
    "tools/bank.yaml": _tool("bank", "WRITE_WITH_APPROVAL", "false", _ASKS),
    **{f"agents/by_{pay}.yaml": _agent(pay) for pay in ("card", "bank")},
    "agents/probe.yaml": """
        agent: {name: probe}
        steps: [{id: order, type: tool_call, tool: look_up, input: {order: "probe-{{run.id}}"}}]
        """,
}


@dataclass
class Order:
    """What is to happen to one order, and then the ledger's page for it."""

    id: str
    pay: str  # card honours Idempotency-Key, and bank ignores it
    amount: int
    declined: bool  # by the shop
    deserved: bool  # in the approver's eyes

    approved: bool = False
    runs: set = field(default_factory=set)
    holds: list = field(default_factory=list)
    releases: list = field(default_factory=list)
    payments: list = field(default_factory=list)  # the amount, and whether it was approved by then
    closings: list = field(default_factory=list)


class Shop:
    def __init__(self, seed, refunds):
        self._random = dice = random.Random(f"shop {seed}")
        self.orders = {}
        for n in range(refunds):
            amount = dice.randint(101, 500) if dice.random() < 0.1 else dice.randint(1, 100)
            fate = {"declined": dice.random() < 0.05, "deserved": dice.random() < 0.7}
            self.orders[f"o{n}"] = Order(f"o{n}", ("card", "bank")[n % 2], amount, **fate)
        self.done = {}  # by Idempotency-Key, the answer to each write that was carried out
        self.counts = defaultdict(int)
        self._lock = threading.Lock()
        self.stub = Stub()
        self.stub.on("/look_up/", self._look_up)
        self.stub.on("/", self._write)

    def _look_up(self, request):
        return self._reply({"amount": self.orders[request.path.rpartition("/")[2]].amount})

    def _write(self, request):
        kind, key, sent = request.path[1:], request.headers["idempotency-key"], request.json
        order = self.orders[sent["order"]]
        with self._lock:
            order.runs.add(sent["run"])
            if kind in ("card", "bank") and order.declined:
                answer = Answer({"error": "declined"}, 422)
            elif key in self.done and kind != "bank":
                self.counts["repeats that it recognised by their key"] += 1
                answer = self.done[key]
            else:
                answer = self.done[key] = {"id": key}
                if kind == "hold":
                    order.holds.append(key)
                elif kind == "release":
                    order.releases.append(sent["value"])
                elif kind == "close":
                    order.closings.append(sent["value"])
                else:
                    order.payments.append((sent["value"], order.approved))
        return self._reply(answer)

    def _reply(self, answer):
        with self._lock:
            delay, drops = self._random.uniform(0, SLOWEST_ANSWER), self._random.random() < DROPS
            self.counts["connections dropped after the work"] += drops
        time.sleep(delay)
        return HANG_UP if drops else answer


def audit(orders, accepted, with_operator):
    """The orders that break each promise. `accepted` has the run id that each caller was given."""
    broken = defaultdict(list)
    for order in orders:
        paid, held = bool(order.payments), set(order.holds) - set(order.releases)
        asks = order.amount > APPROVAL_ABOVE
        found = {
            "never accepted": order.id not in accepted,
            "lost": not order.closings and accepted.get(order.id) not in with_operator,
            "more than one run": bool(order.runs - {accepted.get(order.id)}),
            "paid twice": len(order.payments) > 1,
            "paid without approval": any(asks and not approved for _, approved in order.payments),
            "paid the wrong amount": any(amount != order.amount for amount, _ in order.payments),
            "stock held twice": len(order.holds) > 1,
            "stock still held after a failure": "unpaid" in order.closings and bool(held),
            "stock released after a payment": paid and not held,
            "ended with the wrong story": order.closings
            not in ([], ["paid" if paid else "unpaid"]),
        }
        for promise in filter(found.get, found):
            broken[promise].append(order.id)
    return dict(broken)
