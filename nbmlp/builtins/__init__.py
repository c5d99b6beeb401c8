"""The parts that come with nbmlp. They arrive through the same hooks as any plugin's."""
