version: 1.0
tool:
  name: list_vouchers
  description: Lists the vouchers that a customer was sent.
  category: Customers
  owner: support
  auth_level: READ_ONLY
  sensitivity: PUBLIC
  permissions: [shop:read]
  timeout: 5s
  input_schema: {customer_id: string}
  output_schema: {vouchers: [{voucher_id: string, amount: number}]}
  http:
    url: "{{var.SHOP}}/customers/{{input.customer_id}}/vouchers"
    headers: {Authorization: "Bearer {{secret.SHOP_KEY}}"}
