version: 1.0
tool:
  name: release_stock
  description: Lifts a stock hold.
  category: Warehouse
  owner: warehouse
  auth_level: WRITE
  sensitivity: PUBLIC
  permissions: [shop:refund]
  idempotent: true
  timeout: 5s
  input_schema: {hold_id: string}
  output_schema: {release_id: string}
  http:
    method: POST
    url: "{{var.SHOP}}/releases"
    headers: {Authorization: "Bearer {{secret.SHOP_KEY}}"}
    json: "{{input}}"
