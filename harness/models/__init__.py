"""The tables, one file per subject."""

from harness.models import alerts, drafts, metrics, plugin_hosts  # noqa: F401
from harness.models.accounts import Account, Token
from harness.models.actions import Action
from harness.models.agents import Agent, Change, Version
from harness.models.approvals import Approval
from harness.models.archives import Archive, Block
from harness.models.chores import Chore
from harness.models.circuits import CallCount, CallTime, Circuit
from harness.models.compliance import Erasure, Hold, Mention, Rule, Seal
from harness.models.controls import Opening, Snapshot
from harness.models.costs import Cost, Limit, Meter
from harness.models.feeds import Fed, Feed
from harness.models.keys import Key
from harness.models.letters import Letter
from harness.models.memories import Exchange, Memory
from harness.models.passages import Passage
from harness.models.plugins import Plugin
from harness.models.runs import Event, Run, Signal
from harness.models.stats import Ending, Rollup, Score, Staffed
from harness.models.tools import Certificate, Tool, Use
from harness.models.vectors import Vector
from harness.models.workers import Worker

__all__ = [
    "Account",
    "Action",
    "Agent",
    "Approval",
    "Archive",
    "Block",
    "CallCount",
    "CallTime",
    "Certificate",
    "Change",
    "Chore",
    "Circuit",
    "Cost",
    "Ending",
    "Erasure",
    "Event",
    "Exchange",
    "Fed",
    "Feed",
    "Hold",
    "Key",
    "Letter",
    "Limit",
    "Memory",
    "Mention",
    "Meter",
    "Opening",
    "Passage",
    "Plugin",
    "Rollup",
    "Rule",
    "Run",
    "Score",
    "Seal",
    "Signal",
    "Snapshot",
    "Staffed",
    "Token",
    "Tool",
    "Use",
    "Vector",
    "Version",
    "Worker",
]
