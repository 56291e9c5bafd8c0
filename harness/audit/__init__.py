"""Masked reads of what is stored. Every stored value leaves the harness through here."""
