"""The sample shop. The agents reach it over HTTP, as they would a real one."""
