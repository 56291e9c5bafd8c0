version: 1.0
tool:
  name: freeze_stock
  description: Keeps returned goods from being sold again until they are inspected.
  category: Warehouse
  owner: warehouse
  auth_level: WRITE
  sensitivity: PUBLIC
  permissions: [shop:refund]
  idempotent: true
  timeout: 5s
  input_schema: {order_id: string, skus: [string]}
  output_schema: {hold_id: string}
  http:
    method: POST
    url: "{{var.SHOP}}/holds"
    headers: {Authorization: "Bearer {{secret.SHOP_KEY}}"}
    json: "{{input}}"
