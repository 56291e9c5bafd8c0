version: 1.0
tool:
  name: track_parcel
  description: Reads where an order's parcel is.
  category: Orders
  owner: logistics
  auth_level: READ_ONLY
  sensitivity: PUBLIC
  permissions: [shop:read]
  timeout: 5s
  input_schema: {order_id: string}
  output_schema: {status: string}
  http:
    url: "{{var.SHOP}}/parcels/{{input.order_id}}"
    headers: {Authorization: "Bearer {{secret.SHOP_KEY}}"}
