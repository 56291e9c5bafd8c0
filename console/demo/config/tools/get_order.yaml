version: 1.0
tool:
  name: get_order
  description: Reads an order.
  category: Orders
  owner: shop
  auth_level: READ_ONLY
  sensitivity: PII
  personal: [email]
  subject: customer_id
  permissions: [shop:read]
  timeout: 5s
  input_schema: {order_id: string}
  output_schema:
    order_id: string
    customer_id: string
    email: string
    status: [packing, shipped, delivered, refunded]
    amount: number
    items: [{sku: string, name: string, price: number}]
  http:
    url: "{{var.SHOP}}/orders/{{input.order_id}}"
    headers: {Authorization: "Bearer {{secret.SHOP_KEY}}"}
