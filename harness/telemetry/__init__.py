"""What outside monitoring reads: metrics, health, logs and spans."""
