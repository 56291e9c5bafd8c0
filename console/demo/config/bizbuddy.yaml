models:
  # The demo's stand-in, which follows fixed rules, unless BIZBUDDY_DEMO_MODEL_URL names a real one.
  main:
    protocol: openai-chat
    base_url: "{{var.MODEL_URL}}"
    model: "{{var.MODEL}}"
    api_key: "{{secret.MODEL_KEY}}"
roles:
  support: [shop:read, shop:refund, shop:vouchers]
