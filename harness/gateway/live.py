"""The effect that really calls a model."""

from harness import values
from harness.calls.context import Attempt
from harness.dsl import plan
from harness.errors import Failure
from harness.gateway import openai_chat
from harness.gateway.messages import Prompt
from harness.net import http
from harness.net.pool import pool_for
from harness.net.reply import Reply
from harness.net.secrets import VARIABLES, Secrets
from harness.values import Json

CONNECTIONS = 10_000
_ADAPTERS = {"openai-chat": openai_chat.complete}


def call(model: plan.Model, prompt: Prompt, attempt: Attempt) -> Json:
    secrets = Secrets()

    def post(path: str, headers: dict[str, str], body: Json) -> Reply:
        base, mark, query = connection["base_url"].partition("?")
        return http.send(
            http.Request(
                "POST",
                base.rstrip("/").removesuffix(path) + path + mark + query,
                attempt.deadline,
                pool_for(f"model:{model.name}", CONNECTIONS, 10),
                attempt.rules,
                {"Content-Type": "application/json", **headers, **connection["headers"]},
                values.encode(body),
            )
        )

    try:
        connection = model.connection.render({"var": VARIABLES, "secret": secrets})
        return secrets.hide(
            _ADAPTERS[model.config.protocol](connection, prompt, post, attempt.usage)
        )
    except Failure as failure:
        failure.message = secrets.hide(failure.message)
        raise
