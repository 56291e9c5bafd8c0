version: 1.0
agent:
  name: parcel-tracking
  description: Asks the carrier where a parcel is.
  input_schema: {order_id: string}
  permissions: [shop:read]
  static_fallback: {message: The carrier isn't answering. Please try again later.}
steps:
  - id: track
    type: tool_call
    description: Ask the carrier
    tool: track_parcel
    input: {order_id: "{{input.order_id}}"}
    retry: {attempts: 2}
