"""The one door to models. Adapters only translate between its messages and a protocol's."""
