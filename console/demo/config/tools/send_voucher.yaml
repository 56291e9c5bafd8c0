version: 1.0
tool:
  name: send_voucher
  description: Sends a customer a gift voucher.
  category: Payments
  owner: marketing
  auth_level: WRITE
  sensitivity: PUBLIC
  permissions: [shop:vouchers]
  idempotent: false  # a repeat sends a second voucher, so after a lost reply an operator is asked
  timeout: 5s
  input_schema: {customer_id: string, amount: number}
  output_schema: {voucher_id: string}
  http:
    method: POST
    url: "{{var.SHOP}}/vouchers"
    headers: {Authorization: "Bearer {{secret.SHOP_KEY}}"}
    json: "{{input}}"
