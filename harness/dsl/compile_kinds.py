"""Check a tool's kind, and compile its settings that may name a variable or a secret."""

from harness.dsl import config, config_kinds
from harness.dsl.problems import Place
from harness.dsl.templates import Template, Templates

# Run data never reaches these, so it can't choose a database, a program or a credential.
_CONNECTION = {
    "http": {"oauth2", "tls"},
    "python": set(),
    "sql": {"source"},
    "mcp": {"url", "headers", "command", "env"},
    "vector_search": {"milvus"},
    "confluence": {"url", "user", "token"},
}


def connection(tool: config.Tool, kind: str, templates: Templates, at: Place) -> Template:
    settings = getattr(tool, kind)
    if tool.http:
        _check_http(tool.http, at / kind)
    if tool.mcp and (tool.mcp.url is None) == (tool.mcp.command is None):
        (at / kind).key_error("an MCP server has either a url or a command")
    if tool.confluence:
        _check_is_reference(tool.confluence.token, at / kind / "token")
    if kind in ("vector_search", "confluence") and tool.auth_level != "READ_ONLY":
        (at / "auth_level").error(f"a {kind} tool only reads; use READ_ONLY")
    return templates.value(settings.model_dump(include=_CONNECTION[kind]), at / kind)


def _check_http(http: config_kinds.Http, at: Place) -> None:
    if http.oauth2:
        _check_is_reference(http.oauth2.client_secret, at / "oauth2" / "client_secret")
    if http.tls and http.tls.vault and http.tls.cert:
        (at / "tls" / "vault").key_error("the certificate comes from cert or from vault, not both")
    if http.tls and http.tls.key and not http.tls.cert:
        (at / "tls" / "key").key_error("a key needs its cert")
    if http.xml is not None and len(http.xml) != 1:
        (at / "xml").key_error("an XML body has exactly one root element")
    if http.pick is not None and "" in http.pick.split("."):
        (at / "pick").error("write the path with dots, such as data.order")


def _check_is_reference(source: str, at: Place) -> None:
    if "{{" not in source:
        at.error('keep it out of Git: write "{{secret.NAME}}"')
