"""Pay refunds while processes, the database and the broker fail, and audit the shop's ledger."""
