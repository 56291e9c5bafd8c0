# yaml-language-server: $schema=.schemas/bizbuddy.json

# The models that agents may use. For example:
#
#   models:
#     main:
#       protocol: openai-chat
#       base_url: https://llm.example.com/v1
#       model: qwen2-72b
#       api_key: "{{secret.LLM_KEY}}"    # read from BIZBUDDY_SECRET_LLM_KEY
models: {}

# Business groups, and the permissions that their members hold. For example:
#
#   roles:
#     support: [erp:read, erp:refund]
roles: {}
