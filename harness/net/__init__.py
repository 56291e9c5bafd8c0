"""The one door to the network, and the secrets and keys that go with it."""
