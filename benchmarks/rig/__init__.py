"""What the timings share: a real installation, the systems that its agents call, and callers."""
