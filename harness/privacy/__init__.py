"""Find, mask and restore personal data. Nothing here touches a database or the network."""
