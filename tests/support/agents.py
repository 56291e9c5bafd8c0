"""Tools and agents that the tests of the engine share."""


def tool(path, level="WRITE", more=""):
    method = "GET" if level == "READ_ONLY" else "POST"
    sent = "query" if level == "READ_ONLY" else "json"
    return (
        f"auth_level: {level}\nsensitivity: PUBLIC\ninput_schema: {{n: any?}}\n{more}\n"
        f'http: {{method: {method}, url: "{{{{var.SHOP}}}}/{path}", {sent}: {{n: "{{{{input.n}}}}"}}}}'
    )


def read(path, more=""):
    return tool(path, "READ_ONLY", more)


def paths(stub):
    return [request.path.partition("?")[0][1:] for request in stub.received]


SAGA_TOOLS = {name: tool(name) for name in ("hold", "release", "ticket", "thank")}
SAGA = """
    - id: hold
      type: tool_call
      tool: hold
      for_each: [1, 2]
      input: {n: "{{item}}"}
      compensate: {tool: release, input: {n: "{{steps.hold.output.id}}"}}
    - id: pay
      type: tool_call
      tool: issue_refund
      needs: [hold]
      retry: {attempts: 2}
      input: {order_id: A, amount: "{{input.amount ?? 5}}"}
    """
HANDLERS = """
    on_failure:
      - {id: tell, type: tool_call, tool: ticket, input: {n: "{{error.step}}: {{error.type}}"}}
    on_success:
      - {id: thank, type: tool_call, tool: thank}
    """


def release_saga(world, settings=""):
    world.shop.on("/hold", lambda request: {"id": f"h{request.json['n']}"})
    for path in ("/release", "/ticket", "/thank"):
        world.shop.on(path, {})
    world.agent(SAGA, settings, HANDLERS, **SAGA_TOOLS)
