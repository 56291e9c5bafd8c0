"""A stand-in for a model: a few fixed rules behind the openai-chat protocol.

Each answer says what it is. It reports no usage, so the engine marks its tokens as estimated.
"""

import re

from harness import values
from harness.values import Json

NAME = "stand-in"
LABEL = "[Stand-in model]"

_COVERED = re.compile(r"damaged|broken|cracked|faulty|wrong|missing|stopped working", re.IGNORECASE)
_WHERE = {
    "packing": "is being packed, and should leave the warehouse within a day",
    "shipped": "is with the carrier",
    "delivered": "has been delivered",
    "refunded": "has been refunded",
}


def complete(request: Json) -> Json:
    asked = "\n".join(m["content"] for m in request["messages"] if m["role"] == "user")
    text = values.as_text(_judge(asked)) if "response_format" in request else _answer(asked)
    message = {"role": "assistant", "content": text}
    return {
        "object": "chat.completion",
        "model": NAME,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
    }


def _judge(asked: str) -> Json:
    if found := _COVERED.search(asked.partition("Reason:")[2]):
        why = f"The customer says '{found[0]}', which the policy covers."
    else:
        why = "The reason names no damage, fault or wrong item."
    return {"approve": bool(found), "explanation": f"{LABEL} {why}"}


def _answer(asked: str) -> str:
    found = re.search(rf'"status": ?"({"|".join(_WHERE)})"', asked)
    return f"{LABEL} " + (f"Your order {_WHERE[found[1]]}." if found else "I only know orders.")
