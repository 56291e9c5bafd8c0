version: 1.0
agent:
  name: policy-question
  description: Answers a question from the shop's policies, and names those that it used.
  input_schema: {question: string}
  output:
    text: "{{steps.answer.output.text}}"
    sources: "{{steps.find.output.documents.map(found => found.name).unique()}}"
steps:
  - id: meaning
    type: embed
    description: Embed the question
    model: embedder
    text: "{{input.question}}"
  - id: find
    type: tool_call
    description: Find the nearest policy
    tool: find_policy
    input: {vector: "{{steps.meaning.output.vector}}"}
  - id: answer
    type: llm_call
    description: Write the answer
    model: main
    system_prompt: You answer a shop's customers in two sentences, using only its policy.
    user_prompt: |
      Question: {{input.question}}
      Policy: {{steps.find.output.documents.map(found => found.text).join(' ')}}
    max_tokens: 1000
