version: 1.0
agent:
  name: customer-overview
  description: Gathers what support needs to know about a customer, from three systems at once.
  input_schema: {customer_id: string}
  permissions: [shop:read]
  output:
    name: "{{steps.customer.output.name}}"
    tier: "{{steps.customer.output.tier}}"
    orders: "{{steps.orders.output.orders.length()}}"
    spent: "{{steps.orders.output.orders.filter(o => o.status != 'refunded').sum(o => o.amount)}}"
    vouchers: "{{steps.vouchers.output.vouchers.length()}}"
  pii: {name: mask}
steps:
  - id: customer
    type: tool_call
    tool: get_customer
    input: {customer_id: "{{input.customer_id}}"}
  - id: orders
    type: tool_call
    tool: list_orders
    input: {customer_id: "{{input.customer_id}}"}
  - id: vouchers
    type: tool_call
    tool: list_vouchers
    input: {customer_id: "{{input.customer_id}}"}
