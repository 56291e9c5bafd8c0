version: 1.0
agent:
  name: apology-vouchers
  description: Sends a voucher to each customer whose delivery was late, once someone agrees.
  input_schema: {customer_ids: [string], amount: number, reason: string}
  permissions: [shop:vouchers]
  output:
    voucher_ids: "{{steps.send.output.map(sent => sent.voucher_id)}}"
steps:
  - id: agree
    type: approval
    title: "Send {{input.customer_ids.length()}} customers a voucher of {{input.amount}} USD each"
    show:
      Why: "{{input.reason}}"
      Customers: "{{input.customer_ids.join(', ')}}"
    amount: "{{input.amount * input.customer_ids.length()}}"
  - id: send
    type: tool_call
    description: Send each voucher
    tool: send_voucher
    for_each: "{{input.customer_ids}}"
    concurrency: 2
    input: {customer_id: "{{item}}", amount: "{{input.amount}}"}
