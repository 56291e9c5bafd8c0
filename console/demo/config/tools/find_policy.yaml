version: 1.0
tool:
  name: find_policy
  description: Finds the shop's policies that are nearest in meaning.
  category: Knowledge
  owner: support
  auth_level: READ_ONLY
  sensitivity: PUBLIC
  vector_search: {collection: policies, model: stand-in-embedder, top: 1}
