models:
  # The demo's stand-in, which follows fixed rules, unless BIZBUDDY_DEMO_MODEL_URL names a real one.
  main:
    protocol: openai-chat
    base_url: "{{var.MODEL_URL}}"
    model: "{{var.MODEL}}"
    api_key: "{{secret.MODEL_KEY}}"
  # Always a stand-in: it counts words.
  embedder:
    protocol: openai-chat
    base_url: "{{var.SHOP}}/stand-in"
    model: stand-in-embedder
    api_key: "{{secret.SHOP_KEY}}"
    price: {input: 0}
roles:
  support: [shop:read, shop:refund, shop:vouchers]
