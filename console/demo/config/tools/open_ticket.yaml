version: 1.0
tool:
  name: open_ticket
  description: Opens a ticket for the support team.
  category: Support
  owner: support
  auth_level: WRITE
  sensitivity: PUBLIC
  idempotent: true
  timeout: 5s
  input_schema: {text: string}
  output_schema: {ticket_id: string}
  http:
    method: POST
    url: "{{var.SHOP}}/tickets"
    headers: {Authorization: "Bearer {{secret.SHOP_KEY}}"}
    json: "{{input}}"
