"""Each ‸ stands where a problem must point."""

import pytest

from tests.unit.dsl.compiling import assert_problems, problems, repository

PAY = "id: p, type: tool_call, tool: pay"
PAID = f"{PAY}, input: {{amount: 1}}"
READ = "id: r, type: tool_call, tool: get_order, input: {order_id: x}"
SET = "id: s, type: set, output: 1"
ASK = "id: m, type: llm_call, user_prompt: Hi"
UNIT = "expected a length of time with its unit, such as 500ms, 10s, 5m, 2h or 3d"
NO_STATIC = (
    "static_fallback is not allowed here; only a read or a model call can have one: "
    "it would stand for something done"
)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("id: s, type: ‸tool_cal", "unknown step type 'tool_cal'; did you mean 'tool_call'?"),
        ("id: ‸first, type: stop", "another step already has the id 'first'"),
        ("id: s, type: set, ‸ouptut: 1", "unknown key 'ouptut'; did you mean 'output'?"),
        (f"{SET}, retry: {{‸atempts: 2}}", "unknown key 'atempts'; did you mean 'attempts'?"),
        (f"{SET}, retry: {{attempts: ‸0}}", "expected greater than or equal to 1"),
        (f"{SET}, retry: ‸3", "expected a mapping of keys to values"),
        (f"{SET}, timeout: ‸30", UNIT),
        (f"{SET}, description: ‸12", "expected text; put it in quotes"),
        (f"{SET}, needs: ‸first", "expected a list, such as [a, b]"),
        (f"{SET}, needs: [‸frist]", "unknown step 'frist'; did you mean 'first'?"),
        (f"{SET}, ‸concurrency: 2", "'concurrency' has no meaning without for_each"),
        (f"{SET}, for_each: ‸abc", "for_each needs a list, but this is text"),
        (f"{SET}, ‸fallback: {{tool: get_card}}", "only a tool or model call can have a fallback"),
        (
            f"{SET}, when: ‸input.a > 1",
            "a condition must be true or false, but this is text; "
            'write it as one template, as in "{{input.amount > 100}}"',
        ),
        (
            "id: s, type: stop, ‸for_each: [1]",
            "a run stops once; test the list with .any(…) in `when`",
        ),
        (
            "id: s, type: set, output: 'Hi {{steps.‸frist.output}}'",
            "unknown step 'frist'; did you mean 'first'?",
        ),
        (
            "id: s, type: set, output: '{{ steps.first.output.‸txet }}'",
            "unknown field 'txet'; did you mean 'text'?",
        ),
        (
            "id: s, type: set, output: '{{‸steps}}'",
            "name the one that you mean, as in steps.NAME",
        ),
        (
            "id: s, type: set, output: '{{‸secret.KEY}}'",
            "'secret' can be used only in the connection settings of tools and models",
        ),
        ("id: s, type: wait, duration: ‸5", UNIT),
        ("id: s, type: wait, duration: ‸'{{1 + 1}}'", UNIT),
        ("id: s, type: tool_call, tool: ‸payy", "unknown tool 'payy'; did you mean 'pay'?"),
        (f"{ASK}, model: ‸mian", "unknown model 'mian'; did you mean 'main'?"),
        (f"{ASK}, model: main, output_schema: ‸string", "a model's output is a mapping of fields"),
        (f"{PAY}, input: ‸{{}}", "input of pay: 'amount' is required"),
        (
            f"{PAY}, input: {{amount: ‸'{{{{steps.first.output.text}}}}'}}",
            "input of pay: 'amount' must be a number, but this is text; convert it with number(…)",
        ),
        (
            f"{PAY}, input: {{amount: 1, sped: ‸fast}}",
            "input of pay: there is no field 'sped'; did you mean 'speed'?",
        ),
        (
            f"{PAY}, input: {{amount: 1, speed: ‸fsat}}",
            "input of pay: 'speed' can't be 'fsat'; did you mean 'fast'?",
        ),
        (f"{PAID}, ‸static_fallback: {{id: none}}", NO_STATIC),
        ("id: s, type: approval, ‸static_fallback: {approved: true}", NO_STATIC),
        (
            f"{PAID}, fallback: {{tool: ‸get_card, input: {{}}}}",
            "a write's fallback must be a write, and a read's a read",
        ),
        (
            f"{READ}, ‸static_fallback: {{amount: none}}",
            "this doesn't fit the step's output: 'amount' must be a number, but this is text; "
            "convert it with number(…)",
        ),
        (f"{READ}, ‸compensate: {{tool: get_card}}", "only a write can be compensated"),
        (
            "id: s, type: approval, amount: ‸true",
            "the amount must be a number, but this is true or false",
        ),
        (
            "id: s, type: approval, title: a, ‸approval: {title: b}",
            "put the question's keys here or beside it, not both",
        ),
    ],
)
def test_a_mistake_in_a_step(step, message):
    first = "{id: first, type: set, output: {text: abc}}"
    assert_problems(f"agent: {{name: a, output: 1}}\nsteps:\n- {first}\n- {{{step}}}", message)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("‸descripton: x", "unknown key 'descripton'; did you mean 'description'?"),
        ("entrypoint: ‸alwys", "unknown step 'alwys'; did you mean 'always'?"),
        ("entrypoint: ‸maybe", "step 'maybe' may be skipped; use output, with a ?? default"),
        ("output: 1, ‸entrypoint: always", "give either output or entrypoint, not both"),
        (
            "output: '{{steps.‸after.output}}'",
            "step 'after' may be skipped; add a default, as in ?? null",
        ),
        (
            "output: {mail: 1}, pii: {‸mial: mask}",
            "the output has no field 'mial'; did you mean 'mail'?",
        ),
        ("output: {a: 1}, pii: {a: ‸msak}", "'msak' is not allowed; did you mean 'mask'?"),
        (
            "input_schema: {email: string}, personal: [‸emial]",
            "there is no field 'emial'; did you mean 'email'?",
        ),
        (
            "one_at_a_time: '{{‸steps.always.output}}'",
            "'steps' can be used only in an agent's steps and output",
        ),
    ],
)
def test_a_mistake_in_the_agent(keys, message):
    assert_problems(
        f"""
        agent: {{name: a, {keys}}}
        steps:
          - {{id: maybe, type: set, when: false, output: 1}}
          - {{id: after, type: set, needs: [maybe], output: 1}}
          - {{id: always, type: set, output: 1}}
        """,
        message,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("‸- a", "expected a mapping with the keys version, agent, steps, on_failure, on_success"),
        ("agent: {name: a}\n‸steps: []", "'steps' is required here, and can't be empty"),
        (
            "agent: {name: a}\nsteps: ‸{id: s}",
            "expected a list of steps, each starting with `- id:`",
        ),
        ("agent: {name: a}\nsteps: [‸s]", "a step is a mapping with an id and a type"),
        ("agent: {name: a}\nsteps: [‸{id: s, type: set}]", "'output' is required here"),
        ("‸agent: {description: x}\nsteps: [{id: s, type: stop}]", "'name' is required here"),
        (
            "agent: {name: ‸my agent}\nsteps: [{id: s, type: stop}]",
            "a name has up to 64 letters, digits, _ and -, and no spaces",
        ),
        (
            "version: ‸2.0\nagent: {name: a}\nsteps: [{id: s, type: stop}]",
            "`version` is that of the file format, and must be 1.0",
        ),
        (
            "agent: {name: a}\nsteps: [{id: s, type: stop}]\n‸on_faliure: []",
            "unknown key 'on_faliure'; did you mean 'on_failure'?",
        ),
        (
            "agent: {name: a}\nsteps: [{id: s, type: stop}]\non_success: [‸{id: t, type: stop}]",
            "on_success can't hold a stop or a compensate",
        ),
        (
            "agent: {name: a}\nsteps: ‸[" + "1," * 1001 + "]",
            "this is more than the limit of 1,000 steps",
        ),
    ],
    ids=lambda text: text[-30:],
)
def test_a_mistake_in_the_shape_of_an_agent_file(text, message):
    assert_problems(text, message)


def test_a_cycle_is_spelt_out():
    assert_problems(
        """
        agent: {name: a}
        steps:
          - ‸{id: a, type: set, output: "{{steps.b.output}}"}
          - {id: b, type: set, output: 1, needs: [c]}
          - {id: c, type: set, output: "{{steps.a.output}}"}
        """,
        "these steps wait for each other: a -> b -> c -> a",
    )


def test_all_problems_come_at_once_in_the_order_of_the_file():
    assert_problems(
        """
        agent:
          name: a
          input_schema: {order_id: string}
          timeout: ‸5
        steps:
          - id: order
            type: tool_call
            tool: ‸get_ordr
            ‸wen: true
          - id: judge
            type: llm_call
            model: main
            user_prompt: |
              Nothing is said of {{steps.order.output.anything}}, whose tool is unknown.
              订单 {{input.‸orderid}} of {{run.‸tennant}}
        """,
        UNIT,
        "unknown tool 'get_ordr'; did you mean 'get_order'?",
        "unknown key 'wen'; did you mean 'when'?",
        "unknown field 'orderid'; did you mean 'order_id'?",
        "unknown field 'tennant'; did you mean 'tenant'?",
    )


READER = "auth_level: READ_ONLY, sensitivity: PUBLIC"
URL = "url: 'https://erp.example.com'"


@pytest.mark.parametrize(
    ("keys", "http", "message"),
    [
        (
            "auth_level: ‸READONLY, sensitivity: PUBLIC",
            URL,
            "'READONLY' is not allowed; did you mean 'READ_ONLY'?",
        ),
        (
            "auth_level: WRITE, sensitivity: ‸PII",
            f"{URL}, method: POST",
            "a PII tool must list its personal fields: personal: [email]",
        ),
        (
            "auth_level: ‸READ_ONLY, sensitivity: PUBLIC",
            f"{URL}, method: DELETE",
            "DELETE changes things; use WRITE or WRITE_WITH_APPROVAL",
        ),
        (f"{READER}, idempotent: ‸yes", URL, "expected true or false"),
        (f"{READER}, input_schema: ‸string", URL, "a tool's input is a mapping of fields"),
        (
            f"{READER}, idempotency_key: ‸fixed",
            URL,
            "with a fixed key, every call after the first is ignored; build it from the input",
        ),
        (
            f"{READER}, output_schema: {{user: string}}, personal: [‸usr]",
            URL,
            "there is no field 'usr'; did you mean 'user'?",
        ),
        (
            f"{READER}, output_schema: {{user: string}}, subject: ‸usr",
            URL,
            "there is no field 'usr'; did you mean 'user'?",
        ),
        (
            f"{READER}, approval: {{title: '{{{{‸secret.KEY}}}}'}}",
            URL,
            "'secret' can be used only in the connection settings of tools and models",
        ),
        (READER, "url: ‸erp.example.com", "a URL starts with https://, http:// or {{var.NAME}}"),
        (
            f"{READER}, input_schema: {{order: string}}",
            "url: '{{var.ERP}}/{{input.‸ordr}}'",
            "unknown field 'ordr'; did you mean 'order'?",
        ),
        (
            READER,
            f"{URL}, ‸json: {{}}",
            "a write, or a request with a body, needs its method, such as method: POST",
        ),
        (
            READER,
            f"{URL}, method: POST, json: {{}}, ‸body: x",
            "a request has one body, but 'json' is set too",
        ),
        (READER, f"{URL}, headers: {{‸a b: c}}", "'a b' can't be the name of a header"),
        (
            READER,
            f"{URL}, headers: {{‸Idempotency-Key: c}}",
            "BizBuddy sets Idempotency-Key itself; use idempotency_key",
        ),
        (READER, f"{URL}, pool: {{‸sise: 1}}", "unknown key 'sise'; did you mean 'size'?"),
    ],
)
def test_a_mistake_in_a_tool(keys, http, message):
    assert_problems(f"tool: {{name: t, {keys}, http: {{{http}}}}}", message, file="tools/t.yaml")


def test_a_tool_must_say_what_it_may_do_and_what_it_holds():
    assert problems(f"tool: {{name: t, http: {{{URL}}}}}", "tools/t.yaml") == [
        "tools/t.yaml:1:1: 'auth_level' is required here",
        "tools/t.yaml:1:1: 'sensitivity' is required here",
    ]


def test_mistakes_in_the_settings():
    assert_problems(
        """
        models:
          main:
            protocol: openai-chat
            base_url: https://llm.example.com/v1
            model: large
            api_key: ‸sk-0123456789abcdef0123
            ‸trustd: true
        roles: {support: ‸erp:read}
        ‸egres: {}
        """,
        'keep the key out of Git: write "{{secret.NAME}}"',
        "unknown key 'trustd'; did you mean 'trusted'?",
        "expected a list, such as [a, b]",
        "unknown key 'egres'; did you mean 'egress'?",
        file="bizbuddy.yaml",
    )


def test_a_broken_tool_is_blamed_and_its_users_are_not():
    user = f"agent: {{name: a}}\nsteps: [{{{PAID}}}]"
    compiled = repository({"tools/pay.yaml": "tool: [", "agents/a.yaml": user})
    assert [problem.file for problem in compiled.problems] == ["tools/pay.yaml"]
    assert (compiled.agents, compiled.tools) == ({}, {})


def test_two_files_cannot_define_one_thing():
    text = f"tool: {{name: ‸pay, {READER}, http: {{{URL}}}}}"
    assert_problems(text, "another file already defines the tool 'pay'", file="tools/second.yaml")
    assert_problems("‸{}", "bizbuddy.yaml is here too; keep one of them", file="bizbuddy.yml")
