"""`@tool`: a function as a governed tool."""

import asyncio
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import update_wrapper
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    ParamSpec,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from pydantic import PydanticUserError

from harness import values
from harness.dsl import loader
from harness.dsl.compile_tool import compile_tool
from harness.embedded import sources
from harness.embedded.hints import Signature
from harness.embedded.plain import plain
from harness.errors import CompileError, ErrorType, Failure
from harness.tools import python
from harness.values import Json

if TYPE_CHECKING:
    from harness.calls.context import Attempt

P = ParamSpec("P")
R = TypeVar("R")

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
MAX_NOTES, MAX_NOTE_BYTES = 100, 10_000


class Governance(TypedDict, total=False):
    """The keys of a tool file."""

    name: str
    description: str
    category: str
    auth_level: Literal["READ_ONLY", "WRITE", "WRITE_WITH_APPROVAL"]
    sensitivity: Literal["PUBLIC", "PII", "PCI"]
    personal: Sequence[str]
    subject: str
    owner: str
    ticket: str
    use_case: str
    permissions: Sequence[str]
    idempotent: bool
    idempotency_key: str
    idempotency_window: str | timedelta
    timeout: str | timedelta
    input_schema: Json
    output_schema: Json
    approval: Mapping[str, Any]
    cost: Decimal | int | float


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Given to the argument that has this type. Each attempt has its own."""

    trace_id: str
    run_id: str
    agent: str
    principal: str
    tenant: str | None
    subject: str | None
    idempotency_key: str | None  # of a write: the same on every attempt
    deadline: float  # as time.time() counts
    _notes: list[Json] = field(default_factory=list, repr=False)

    @classmethod
    def of(cls, attempt: "Attempt") -> "ToolContext":
        run = attempt.run
        who = run["principal"], run["tenant"], run["subject"]
        about = attempt.trace_id, run["id"], attempt.agent
        return cls(*about, *who, attempt.key, attempt.deadline, attempt.notes)

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.time(), 0)

    def audit(self, message: str, /, **facts: object) -> None:
        """Put a note in the trail, with this call's result.

        It never raises: a note made after a payment must not put that payment in doubt.
        """
        if not self.seconds_left or len(self._notes) > MAX_NOTES:
            return  # past the deadline, the call's event is written already
        if len(self._notes) == MAX_NOTES:
            message, facts = f"Notes after the first {MAX_NOTES} were left out.", {}
        try:
            note = plain({"message": message} | ({"facts": facts} if facts else {}))
            if len(values.encode(note)) > MAX_NOTE_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_NOTE_BYTES:,} bytes")
        except ValueError as error:
            note = {"message": f"A note was left out: {error}."}
        self._notes.append(note)


class Tool(sources.Part, Generic[P, R]):
    """Calling it calls the plain function, with no governance and no record."""

    def __init__(self, function: Callable[P, R], keys: Mapping[str, Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.name = keys.get("name", function.__name__)
        self.parts: list[sources.Part] = []  # the tool that its approval rechecks with
        try:
            self._signature = signature = Signature(function, ToolContext)
            derived = {
                "name": self.name,
                "description": signature.description,
                # A read is retried freely and runs beside others, so it has to be declared.
                "auth_level": "WRITE",
                "sensitivity": "PII" if keys.get("personal") else "PUBLIC",
                "input_schema": signature.input_schema,
                "output_schema": signature.output_schema,
            }
            whole = {**derived, **keys, "python": {"function": self.name}}
            source = sources.written(whole, self.parts.append)
        except (TypeError, NameError, ValueError, PydanticUserError) as error:
            cause = str(error).partition("\n")[0]
            raise CompileError([f"tool '{self.name}': {cause}"]) from None
        self.file = f"tools/{self.name}.yaml"
        self.yaml = loader.dump({"version": sources.VERSION, "tool": source})
        document = loader.load(self.file, self.yaml.encode())
        compile_tool(document)
        if document.problems:
            raise CompileError([sources.describe(x, self.yaml) for x in document.problems])

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def perform(self, tool_input: Json, attempt: "Attempt") -> Json:
        arguments, context = self._signature.arguments(tool_input), ToolContext.of(attempt)
        if self._signature.context:
            arguments[self._signature.context] = context
        function: Callable[..., Any] = self.function
        output = function(**arguments)
        if inspect.iscoroutine(output):
            output = asyncio.run(asyncio.wait_for(output, context.seconds_left))
        try:
            output = plain(output)
            if len(values.encode(output)) > MAX_OUTPUT_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_OUTPUT_BYTES:,} bytes")
        except ValueError as error:
            message = f"what {self.name} returned can't be stored: {error}"
            raise Failure(ErrorType.VALIDATION_ERROR, message, maybe_done=True) from None
        return output


_top_level: dict[str, str] = {}  # for each name, the file that defines it


def _register(new: Tool[P, R]) -> Tool[P, R]:
    """A released agent finds a function by its name alone, so two modules can't share one."""
    code = getattr(inspect.unwrap(new.function), "__code__", None)
    if code and "<locals>" not in code.co_qualname and not code.co_filename.startswith("<"):
        first = _top_level.setdefault(new.name, code.co_filename)
        if first != code.co_filename and new.function.__module__ != "__main__":
            message = f"{first} has a tool of this name too; give one of them name=..."
            raise CompileError([f"tool '{new.name}': {message}"])
    python.registered[new.name] = new.perform
    return new


@overload
def tool(function: Callable[P, R], /, **keys: Unpack[Governance]) -> Tool[P, R]: ...
@overload
def tool(**keys: Unpack[Governance]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **keys: Unpack[Governance]) -> Any:
    """Make a function a tool. Its hints give the schemas, and its docstring the descriptions."""

    def decorate(function: Callable[P, R]) -> Tool[P, R]:
        if not callable(function):
            raise TypeError('@tool takes its settings by name, as in @tool(name="refund").')
        return _register(Tool(function, keys))

    return decorate if function is None else decorate(function)
