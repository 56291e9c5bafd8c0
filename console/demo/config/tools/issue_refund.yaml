version: 1.0
tool:
  name: issue_refund
  description: Pays an order's money back to the customer's card.
  category: Payments
  owner: payments
  auth_level: WRITE_WITH_APPROVAL
  sensitivity: PUBLIC
  permissions: [shop:refund]
  idempotent: true
  timeout: 10s
  input_schema: {order_id: string, amount: number, currency: string}
  output_schema: {refund_id: string}
  approval:
    approvers: [finance]
    when: "{{input.amount > 100}}"
    title: "Refund {{input.amount}} {{input.currency}} for order {{input.order_id}}"
    show: {Order: "{{input.order_id}}"}
  http:
    method: POST
    url: "{{var.SHOP}}/refunds"
    headers: {Authorization: "Bearer {{secret.SHOP_KEY}}"}
    json: "{{input}}"
