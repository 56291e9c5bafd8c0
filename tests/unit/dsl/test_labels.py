import pytest

from tests.unit.dsl.compiling import agent, assert_problems, problems

READS = """
steps:
  - {id: o, type: tool_call, tool: get_order, input: {order_id: x}}
  - {id: card, type: tool_call, tool: get_card}
"""


def answering(expression, pii="{}"):
    return f'agent: {{name: a, pii: {pii}, output: {{x: "{expression}"}}}}{READS}'


@pytest.mark.parametrize(
    "expression",
    [
        "{{steps.o.output.email}}",
        "Write to {{steps.o.output.email}}",
        "{{steps.o.output.email.upper().substring(0, 3)}}",
        "{{steps.o.output.email.split('@')[0]}}",
        "{{'a'.replace('a', steps.o.output.email)}}",
        "{{'to: ' + steps.o.output.email}}",
        "{{input.other ?? steps.o.output.email}}",
        "{{1 if input.test else steps.o.output.email}}",
        "{{[] + [steps.o.output.email]}}",
        "{{ {a: steps.o.output.email}.values() }}",
        "{{input.list.map(x => steps.o.output.email)}}",
        "{{steps.o.output.items.filter(x => x.sku != '').first().engraving}}",
        "{{steps.o.output.items.map(x => x.engraving).join()}}",
        "{{string(steps.o.output)}}",
        "{{steps.o.output[input.field]}}",
    ],
)
def test_what_derives_from_personal_data_needs_a_pii_entry(expression):
    found = problems(answering(expression))
    assert found
    assert all("in the output holds personal data, from get_order." in each for each in found)
    assert problems(answering(expression, pii="{x: mask}")) == []


@pytest.mark.parametrize(
    "expression",
    [
        "{{steps.o.output.status}}",
        "{{steps.o.output.items.map(x => x.sku)}}",
        "{{steps.o.output.email.length}}",
        "{{steps.o.output.email.ends_with('.org')}}",
        "{{steps.o.output.email == input.email}}",
        "{{steps.card.output.brand}}",
    ],
)
def test_other_fields_counts_and_tests_are_not_personal(expression):
    assert agent(answering(expression)).output.marks == ()


def test_marks_say_where_personal_data_lies():
    plan = agent(answering("{{steps.o.output}}", pii="{x: mask}"))
    assert plan.output.marks == (
        (("x", "email"), "EMAIL"),
        (("x", "items", "engraving"), "ENGRAVING"),
    )


def test_a_label_follows_the_input_through_a_loop_and_a_stop():
    assert_problems(
        """
        agent: {name: a, personal: [people.phone], output: ‸done}
        steps:
          - {id: each, type: set, for_each: "{{input.people}}", output: "{{item.phone}}"}
          - {id: end, type: stop, output: {phones: "{{steps.each.output}}"}}
        """,
        "'phones' in the output holds personal data, from input.people.phone; "
        "add pii: {phones: mask} to the agent (or hash, or keep)",
    )


def test_a_fallback_brings_its_labels():
    (found,) = problems("""
        agent: {name: a, output: "{{steps.ask.output.email}}"}
        steps:
          - id: ask
            type: llm_call
            model: main
            user_prompt: Hi
            fallback: {tool: get_order, input: {order_id: x}}
        """)
    assert "holds personal data, from get_order.email" in found


def test_card_data_reaches_no_output_whatever_pii_says():
    (found,) = problems(answering("{{steps.card.output.number.substring(-4)}}", "{x: keep}"))
    assert found.endswith("card data (get_card.number) can't reach the output")


def test_card_data_reaches_no_model():
    assert_problems(
        """
        agent: {name: a}
        steps:
          - {id: card, type: tool_call, tool: get_card}
          - {id: text, type: set, output: "Paid by {{steps.card.output}}"}
          - {id: ask, type: llm_call, model: main, user_prompt: ‸"{{steps.text.output}}"}
        """,
        "card data (get_card.number) can't reach a model; pick the fields it needs",
    )
