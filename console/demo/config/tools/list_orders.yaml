version: 1.0
tool:
  name: list_orders
  description: Lists a customer's orders.
  category: Orders
  owner: shop
  auth_level: READ_ONLY
  sensitivity: PUBLIC
  permissions: [shop:read]
  timeout: 5s
  input_schema: {customer_id: string}
  output_schema: {orders: [{order_id: string, status: string, amount: number}]}
  http:
    url: "{{var.SHOP}}/customers/{{input.customer_id}}/orders"
    headers: {Authorization: "Bearer {{secret.SHOP_KEY}}"}
