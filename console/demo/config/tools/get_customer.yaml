version: 1.0
tool:
  name: get_customer
  description: Reads a customer's details.
  category: Customers
  owner: support
  auth_level: READ_ONLY
  sensitivity: PII
  personal: [name, email]
  subject: customer_id
  permissions: [shop:read]
  timeout: 5s
  input_schema: {customer_id: string}
  output_schema: {customer_id: string, name: string, email: string, tier: string}
  http:
    url: "{{var.SHOP}}/customers/{{input.customer_id}}"
    headers: {Authorization: "Bearer {{secret.SHOP_KEY}}"}
